"""Builds small EPUB, DOCX and PDF files."""

import html
import io
import textwrap
import zipfile

import docx
from docx.oxml import parse_xml

from jaxmem.text.readers import read_document
from tests import tiny

PARAGRAPHS = [" ".join(each.split()) for each in tiny.LICENCE.split("\n\n") if each.strip()]
WORD = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def text_of(data, format):
    return "\n\n".join(read_document(io.BytesIO(data), format, f"a.{format}"))


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def page_of(paragraphs):
    return "".join(f"<p>{html.escape(each)}</p>\n" for each in paragraphs).encode()


def epub_of(*pages, types=None, auxiliary=(), others=None):
    """`types` and `auxiliary` name pages by their places."""
    items = "".join(
        f'<item id="{n}" href="{n}" media-type="{(types or {}).get(n, "application/xhtml+xml")}"/>'
        f'<itemref idref="{n}" linear="{"no" if n in auxiliary else "yes"}"/>'
        for n in range(len(pages))
    )
    files = {
        "META-INF/container.xml": '<container><rootfile full-path="p.opf"/></container>',
        "p.opf": f"<package>{items}</package>",
    }
    return zipped(files | {str(n): page for n, page in enumerate(pages)} | (others or {}))


def docx_of(*contents, edit=None):
    """Each content is a paragraph's text, or an element of the body as XML."""
    document = docx.Document()
    for content in contents:
        if content.startswith("<w:"):
            (element,) = parse_xml(f"<w:body {WORD}>{content}</w:body>")
            document.element.body.insert(-1, element)
        else:
            document.add_paragraph(content)
    if edit:
        edit(document)
    stream = io.BytesIO()
    document.save(stream)
    return stream.getvalue()


def draw(text, x, y, size=10, spacing=0):
    """One line of Courier, whose characters are 0.6 of its size wide. `y` is from the top."""
    codes = text.translate({0xFB01: 1, 0xFB03: 3}).encode("cp1252").hex()
    return f"BT /F {size} Tf {spacing:.3f} Tw {x} {792 - y} Td <{codes}> Tj ET\n"


def draw_lines(*lines, x=72, y=100, size=10):
    return "".join(draw(line, x, y + 1.2 * size * n, size) for n, line in enumerate(lines) if line)


PICTURE = "q 500 0 0 700 50 50 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q\n"


def pdf_of(*pages, trailer=""):
    """Each page is a content stream."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        f"/Kids[{' '.join(f'{4 + 2 * n} 0 R' for n in range(len(pages)))}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Courier"
        "/Encoding<</BaseEncoding/WinAnsiEncoding/Differences[1/fi 3/ffi]>>>>",
    ]
    for number, page in enumerate(pages):
        objects.append(f"<</Type/Page/Parent 2 0 R/Contents {5 + 2 * number} 0 R>>")
        objects.append(f"<</Length {len(page)}>>stream\n{page}\nendstream")
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{content}\nendobj\n"
    end = f"trailer<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(text)}\n%%EOF"
    return (text + table + end).encode()


def typeset(paragraphs, width=72, indent=0, justify=False, leading=12, columns=1):
    """Pages with running heads and numbers. Paragraphs are marked by `indent`, or else by space."""
    filled, y = [""], 90
    for paragraph in paragraphs:
        lines = textwrap.wrap(paragraph, width, initial_indent=" " * indent, break_on_hyphens=False)
        for number, line in enumerate(lines, 1):
            if y > 700:
                filled, y = [*filled, ""], 90
            stretch = justify and number < len(lines)
            spacing = 6 * (width - len(line)) / max(line.strip().count(" "), 1) if stretch else 0
            x = 50 + 270 * ((len(filled) - 1) % columns) + 6 * (len(line) - len(line.lstrip()))
            filled[-1] += draw(line.strip(), x, y, spacing=spacing)
            y += leading
        y += 0 if indent else 7
    pages = ["".join(filled[at : at + columns]) for at in range(0, len(filled), columns)]
    return pdf_of(
        *(
            draw("A Running Head", 50, 50) + page + draw(f"Page {n} of {len(pages)}", 280, 750)
            for n, page in enumerate(pages, 1)
        )
    )
