"""Write `screenshots/` from real runs. Arguments restrict the run to the named screens."""

import asyncio
import html
import os
import re
import sys
import tempfile
from pathlib import Path

import resvg_py

from engine.client import EngineClient
from tests.snapshots.scenes import SHARED_SCENARIOS, STEP_SCENARIOS, TERMINAL_SIZES, press_keys

ROOT = Path(__file__).parents[2]
BLANK_BRAILLE = 0x2800
BRAILLE_DOT_POSITIONS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))  # Column and row, by bit.
SVG_TEXT_PATTERN = re.compile(
    r'<text (class="[^"]*") x="([\d.]+)" y="([\d.]+)" textLength="([\d.]+)"[^>]*>([^<]*)</text>'
)


def align_text_to_grid(match):
    """Position each character in its own cell. Draw braille as circles: a fallback font would distort the plots."""
    style, left, y, text = match[1], float(match[2]), float(match[3]), html.unescape(match[5])
    cell_width, shapes = float(match[4]) / len(text), []
    for index, character in enumerate(text):
        x, bits = left + index * cell_width, ord(character) - BLANK_BRAILLE
        if 0 <= bits < 256:
            dots = [dot for bit, dot in enumerate(BRAILLE_DOT_POSITIONS) if bits >> bit & 1]
            shapes += [f'<circle {style} cx="{x + 3 + 6 * i}" cy="{y - 16 + 6 * j}" r="2"/>' for i, j in dots]
        elif not character.isspace():
            shapes.append(f'<text {style} x="{x}" y="{y}">{html.escape(character)}</text>')
    return "".join(shapes)


async def capture_screenshot(app, keys, path):
    async with app.run_test(size=TERMINAL_SIZES["140x40"]) as pilot:
        await press_keys(pilot, keys)
        svg = app.export_screenshot(title="tenfold").replace("Fira Code", "DejaVu Sans Mono")
    path.write_bytes(bytes(resvg_py.svg_to_bytes(svg_string=SVG_TEXT_PATTERN.sub(align_text_to_grid, svg), zoom=0.75)))
    print(path.name)


def main(names):
    os.environ.pop("NO_COLOR", None)
    os.environ["HOME"] = str(ROOT)  # Keeps absolute paths out of the file browser screenshot.
    for name in names or [*STEP_SCENARIOS, "improve", "open"]:
        with tempfile.TemporaryDirectory() as home:
            os.environ["TENFOLD_HOME"] = home
            os.chdir(ROOT / "data" if name == "open" else ROOT)
            scenario = STEP_SCENARIOS.get(name) or SHARED_SCENARIOS[name]
            step, keys = (name, scenario.setup_keys) if name in STEP_SCENARIOS else ("metrics", scenario.keys)
            with EngineClient() as client:
                asyncio.run(
                    capture_screenshot(scenario.create_app(client, step), keys, ROOT / "screenshots" / f"{name}.png")
                )


if __name__ == "__main__":
    main(sys.argv[1:])
