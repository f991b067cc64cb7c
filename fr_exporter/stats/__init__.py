"""The stats file: its layout, writer and reader."""
