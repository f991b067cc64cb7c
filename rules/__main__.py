"""Writes the generated rule files."""

from rules.generate import generate

for path, text in generate().items():
    path.write_text(text)
