"""Color palettes and the ASCII-only setting, configured once before rendering."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tui.views.blocks import ColorRole


@dataclass(frozen=True, eq=False)
class Palette:
    """Rich style strings by role. If `background` is None, the terminal's is used and blending is unavailable."""

    roles: Mapping[str, str]
    series: tuple[str, ...]
    border: str
    highlight: str
    background: str | None = None
    surface: str | None = None
    supports_tints: bool = True

    def get_style(self, role: ColorRole) -> str:
        """Return the Rich style of `role`. An integer role is a series index."""
        return self.series[role % len(self.series)] if isinstance(role, int) else self.roles[role]

    def blend(self, role: ColorRole, opacity: float) -> str | None:
        """Return the color of `role` blended over the background at `opacity`, for bands and heat maps."""
        if self.background is None:
            return None
        channel_pairs = zip(bytes.fromhex(self.background[1:]), bytes.fromhex(self.get_style(role)[1:]), strict=True)
        blended = bytes(
            round(background_channel + opacity * (foreground_channel - background_channel))
            for background_channel, foreground_channel in channel_pairs
        )
        return "#" + (blended if self.supports_tints else bytes([sum(blended) // 3] * 3)).hex()

    def to_256_colors(self) -> Palette:
        """Return a palette with gray backgrounds, the only subtle ones in 256 colors. SSH seldom reports truecolor."""
        grayscale = replace(self, supports_tints=False)
        if self.background is None:
            return grayscale
        background, surface, highlight, border = (
            grayscale.blend("plain", opacity) for opacity in (0, 0.06, 0.18, 0.32)
        )
        return replace(
            grayscale, background=background, surface=surface, highlight=f"bold on {highlight}", border=str(border)
        )


def _build_role_styles(*styles: str) -> dict[str, str]:
    return dict(zip(("plain", "muted", "accent", "good", "warning", "bad"), styles, strict=True))


PALETTES = {
    "dark": Palette(
        _build_role_styles("#d8dee9", "#8792a5", "#ffb454", "#6fcf97", "#f2c94c", "#f47c7c"),
        ("#5aa9f5", "#f59e5a", "#5fd3b3", "#c792ea", "#f078a8", "#d4d46a", "#62d0e8", "#b08968"),
        border="#485264",
        highlight="bold on #33415c",
        background="#14171c",
        surface="#20252e",
    ),
    "light": Palette(
        _build_role_styles("#212325", "#5d6779", "#b34700", "#17703f", "#8a5a00", "#c02626"),
        ("#1763b8", "#c25e00", "#0b7d69", "#7d3fb5", "#bd2c6e", "#70700f", "#0c7f9b", "#80542f"),
        border="#aab2c0",
        highlight="bold on #d3e1f7",
        background="#fcfcfc",
        surface="#eef1f6",
    ),
    # The terminal's ANSI colors, which are configured to be readable on its background.
    "terminal": Palette(
        _build_role_styles("none", "dim", "bright_magenta", "green", "yellow", "red"),
        ("cyan", "yellow", "green", "magenta", "bright_red", "bright_blue"),
        border="dim",
        highlight="bold not dim reverse default",
    ),
    "none": Palette(
        _build_role_styles("none", "dim", "bold", "none", "bold", "bold"),
        ("none",),
        border="dim",
        highlight="not dim reverse",
    ),
}


@dataclass
class Appearance:
    """The process-wide rendering settings."""

    palette: Palette = PALETTES["dark"]
    ascii: bool = False


appearance = Appearance()
