"""`make docs` runs this to bring the generated files up to date."""

from docgen.files import CHECKOUT, generated_files

for path, text in generated_files().items():
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path.relative_to(CHECKOUT)}")
