"""Key binding definitions shared by the footer, the command palette and the help dialog."""

from textual.binding import Binding

_KEY_DISPLAY_NAMES = {"enter": "⏎", "escape": "esc", "left_square_bracket": "[", "right_square_bracket": "]"}


def create_binding(keys: str, action: str, label: str, description: str, display: str = "") -> Binding:
    """Create a priority binding. With an empty `label`, it is listed in the palette and help but not the footer.

    Priority bindings run before the next key is read, so keys buffered by a slow connection keep their order.
    """
    primary_key = keys.split(",")[0]
    key_display = display or _KEY_DISPLAY_NAMES.get(primary_key, primary_key)
    return Binding(keys, action, label, show=bool(label), key_display=key_display, tooltip=description, priority=True)


def create_hidden_binding(keys: str, action: str) -> Binding:
    """Create a priority binding that is not listed in the footer, the palette or the help."""
    return Binding(keys, action, show=False, priority=True)


def create_horizontal_bindings(label: str, description: str) -> list[Binding]:
    """Create the bindings that move the cursor left and right by 1 or 10."""
    return [
        create_binding("right,l", "move(1, 0)", label, f"{description} (h l too; H L by ten)", "←→"),
        create_hidden_binding("left,h", "move(-1, 0)"),
        create_hidden_binding("L,shift+right", "move(10, 0)"),
        create_hidden_binding("H,shift+left", "move(-10, 0)"),
    ]


def create_vertical_bindings(label: str, description: str) -> list[Binding]:
    """Create the bindings that move the cursor up and down by 1 or 10."""
    return [
        create_binding("down,j", "move(0, 1)", label, f"{description} (j k too; page keys by ten)", "↑↓"),
        create_hidden_binding("up,k", "move(0, -1)"),
        create_hidden_binding("pagedown", "move(0, 10)"),
        create_hidden_binding("pageup", "move(0, -10)"),
    ]


GUIDE_BINDING = create_binding("G", "show_guide", "guide", "List the lessons of the guide")
LESSON_NAVIGATION_BINDINGS = [
    create_binding("greater_than_sign", "cycle_lesson(1)", "lesson", "Go to the next or previous lesson", "< >"),
    create_hidden_binding("less_than_sign", "cycle_lesson(-1)"),
]
LESSON_BINDINGS = [
    create_binding("E", "show_explanation", "explanation", "Show the lesson's explanation and checks"),
    *LESSON_NAVIGATION_BINDINGS,
]
DERIVE_BINDING = create_binding(
    "D", "derive_and_filter", "", "Add a column computed by an SQL expression, or filter the rows where one is true"
)
STEP_BINDINGS = [
    *LESSON_BINDINGS,
    *create_vertical_bindings("", "Scroll a panel"),
    create_binding("a", "adopt", "adopt", "Adopt the selection into the recipe"),
    create_binding("f", "apply_fix", "fix", "Apply the first suggested fix"),
    create_binding("x", "cancel", "cancel", "Cancel this step, or the report that is being written"),
    create_binding("right_square_bracket", "cycle_step(1)", "step", "Go to the next or previous step", "[ ]"),
    create_hidden_binding("left_square_bracket", "cycle_step(-1)"),
    create_binding("exclamation_mark", "show_findings", "", "List all findings and their suggested fixes", "!"),
    create_binding("m", "select_model", "model", "Select the model"),
    create_binding("o", "show_options", "options", "Edit the options of this step, the study and the recipe"),
    DERIVE_BINDING,
    create_binding("u", "undo", "undo", "Undo the last change"),
    create_binding("V", "show_run_history", "", "Compare every recipe and column set scored on this file"),
    create_binding("e", "export", "export", "Export rows, the recipe or this result"),
    create_binding("tab", "cycle_panel(1)", "panel", "Focus the next panel"),
    create_hidden_binding("shift+tab", "cycle_panel(-1)"),
    create_binding("z", "toggle_zoom", "zoom", "Toggle full-screen zoom of the focused panel"),
    create_hidden_binding("escape", "go_back"),
    create_binding("i", "improve_recipe", "improve", "Improve the recipe automatically, within a time budget"),
    create_binding("y", "copy_command", "", "Show and copy the equivalent command"),
    create_binding("R", "write_report", "", "Write a report, as .html, .md or .json"),
    create_binding("r", "rerun", "", "Reload the file and rerun"),
    create_binding("t", "select_target", "", "Select the target"),
    create_binding("T", "switch_task", "", "Switch between classification and regression"),
    create_binding("p", "select_positive_class", "", "Select the positive class"),
    create_binding("O", "app.browse", "", "Open another file"),
    GUIDE_BINDING,
    create_binding("colon", "show_palette", "go to", "Find a step, action, term, model or lesson", ":"),
]
