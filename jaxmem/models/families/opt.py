"""OPT. The 350m model normalises residual sums, and has a narrower embedding."""

from jaxmem.models.architecture import Architecture, Layer, Normalisation
from jaxmem.models.families.family import Config, Family, full_heads, stack


def _opt(config: Config) -> Architecture:
    sizes = full_heads(config)
    layer = Layer(
        **sizes,
        mlp_width=config.ffn_dim,
        activation=config.activation_function,
        norm=Normalisation(1e-5, learned=config.layer_norm_elementwise_affine),
        norm_place="input" if config.do_layer_norm_before else "sum",
        attention_scale=sizes["head_size"] ** -0.5,
        qkv_bias=config.enable_bias,
        output_bias=config.enable_bias,
        mlp_bias=config.enable_bias,
    )
    return stack(
        config,
        [layer] * config.num_hidden_layers,
        token_width=config.word_embed_proj_dim,
        learned_positions=True,
        position_offset=2,
        final_norm=config.do_layer_norm_before and not config._remove_final_layer_norm,
    )


OPT = Family(
    _opt,
    root=r"(model\.)?decoder\.",
    modules={
        "embedding.tokens": "embed_tokens",
        "embedding.projection": "project_in",
        "embedding.positions": "embed_positions",
        "blocks.{}.attention_norm": "layers.{}.self_attn_layer_norm",
        "blocks.{}.attention.query": "layers.{}.self_attn.q_proj",
        "blocks.{}.attention.key": "layers.{}.self_attn.k_proj",
        "blocks.{}.attention.value": "layers.{}.self_attn.v_proj",
        "blocks.{}.attention.output": "layers.{}.self_attn.out_proj",
        "blocks.{}.mlp_norm": "layers.{}.final_layer_norm",
        "blocks.{}.mlp.up": "layers.{}.fc1",
        "blocks.{}.mlp.down": "layers.{}.fc2",
        "head.norm": "final_layer_norm",
        "head.projection": "project_out",
        "head.output": "lm_head",
    },
    skipped="version",
    saved_root="model.decoder.",
)
