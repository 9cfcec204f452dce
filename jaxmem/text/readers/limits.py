"""The sizes past which a document is refused."""

MOST_FILE_BYTES = 500_000_000  # with its pictures
MOST_MARKUP_BYTES = 50_000_000  # of HTML or XML, once unpacked
MOST_DEPTH = 10_000  # of elements that are open at once
MOST_PAGES = 5_000
MOST_PDF_CHARACTERS = 20_000_000
