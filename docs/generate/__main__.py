from . import PAGES, regenerate

for path in PAGES:
    path.write_text(regenerate(path.read_text(encoding="utf-8")), encoding="utf-8")
