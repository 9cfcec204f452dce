"""Time to the first score, and peak memory, in a fresh process: jaxmem against PyTorch.

python -m benchmarks.loading --model=EleutherAI/pythia-1.4b
"""

import argparse
import statistics
import time

from benchmarks.memory import WEIGHT_BYTES, python

# Each scores the first 50 + 50 tokens of a text in float32, imports and compilation included.
TEXT = "import sys; text = open('jaxmem/data/apache-2.0.txt').read()\n"
CLOCK = "import time; print(time.time())"
JAXMEM = """
import jaxmem
print(jaxmem.score(sys.argv[1], [text], precision="float32").log_probs()[0])
"""
SCRIPTS = {
    # transformers imports PyTorch wherever it is installed, which by default it is not.
    "jaxmem": "sys.modules['torch'] = None" + JAXMEM,
    "jaxmem, with PyTorch installed": JAXMEM,
    "PyTorch": """
import torch, transformers as hf
tokens = hf.AutoTokenizer.from_pretrained(sys.argv[1])(text[:2000], return_tensors="pt").input_ids
model = hf.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
with torch.no_grad():
    logits = model(tokens[:, :99], logits_to_keep=50, use_cache=False).logits[0]
best, chosen = logits.topk(40).values, logits[range(50), tokens[0, 50:100]]
print((chosen - best.logsumexp(-1)).where(chosen >= best[:, -1], -torch.inf).sum().item())
""",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-1.4b")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    output, peak, _ = python("-c", WEIGHT_BYTES, arguments.model)  # also warms the file cache
    weights = int(output)
    print(f"{arguments.model}: {weights / 1e9:.2f} GB held; loading peaks at {peak / weights:.2f}x")
    runs = {name: [] for name in SCRIPTS}
    for _ in range(arguments.repeats):
        for name, script in SCRIPTS.items():
            start = time.time()
            output, peak, _ = python("-c", TEXT + script + CLOCK, arguments.model)
            score, end = map(float, output.split())
            runs[name].append((score, peak, end - start))
    for name, results in runs.items():
        scores, peaks, seconds = zip(*results, strict=True)
        print(
            f"  {name}: log q = {scores[0]:.3f} in {statistics.median(seconds):.1f} s "
            f"({min(seconds):.1f} to {max(seconds):.1f}), peak {max(peaks) / weights:.2f}x"
        )


if __name__ == "__main__":
    main()
