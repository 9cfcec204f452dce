"""How much of a memorized text's coverage is kept when it is read from other formats.

python -m benchmarks.formats unwrapped.txt same.pdf same.docx same.html
"""

import argparse
import functools
import math
from pathlib import Path

import jaxmem


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="the first is the reference")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--stride", type=int, default=40)
    parser.add_argument("--tau", type=float, default=1e-20)
    arguments = parser.parse_args()
    model = jaxmem.load(arguments.model)

    @functools.cache  # formats that give the same text are scored once
    def coverage(text):
        census = jaxmem.census(model, jaxmem.Document("text", text), stride=arguments.stride)
        return float(census.document().heat.coverage(math.log(arguments.tau)))

    texts = [jaxmem.Document.read(path).text for path in arguments.files]
    if not coverage(texts[0]):
        parser.error("no window of the reference scores above tau")
    print("| file | same text | coverage | kept |\n|---|---|---|---|")
    for path, text in zip(arguments.files, texts, strict=True):
        same = "yes" if text == texts[0] else "no"
        kept = coverage(text) / coverage(texts[0])
        print(f"| {path.name} | {same} | {coverage(text):.1%} | {kept:.0%} |", flush=True)


if __name__ == "__main__":
    main()
