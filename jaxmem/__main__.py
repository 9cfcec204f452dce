from jaxmem.cli import launch

launch()
