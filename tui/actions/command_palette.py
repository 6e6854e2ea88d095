"""The command palette (`:`) and the findings list (`!`)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from engine.models.registry import FAMILIES
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.formatting import truncate_text
from engine.schema.metrics import METRICS, list_metric_names
from engine.schema.step_registry import get_step, list_steps
from engine.schema.steps.base import Step
from tui.actions.select_model_and_target import set_model
from tui.guide.glossary import Term, load_glossary
from tui.guide.lesson import load_lessons
from tui.protocols import StepController
from tui.render.panels import LEVEL_MARKERS
from tui.views.blocks import Cell, Span
from tui.widgets.chrome import STATUS_ICONS
from tui.widgets.dialogs import MenuItems, SelectDialog

_MAX_NAME_LENGTH = 24


@dataclass(frozen=True)
class _Entry:
    """A row of the palette. `synonyms` are hidden search terms, and `run` is called on selection."""

    name: str
    category: Span
    description: str
    run: Callable[[], object]
    synonyms: Sequence[str] = ()


def show_palette(screen: StepController) -> None:
    """Open the command palette. Among entries that match equally well, the earlier one ranks first."""
    entries = [
        *_iter_steps(screen),
        *_iter_actions(screen),
        *_iter_models(screen),
        *_iter_terms(screen),
        *_iter_metrics(screen),
        *_iter_panels(screen),
        *_iter_lessons(screen),
    ]
    items: MenuItems[_Entry] = [
        (entry, [truncate_text(entry.name, _MAX_NAME_LENGTH), entry.category, Span(entry.description, "muted")])
        for entry in entries
    ]
    current_entry = next((entry for entry in entries if entry.name == screen.step.name), None)
    screen.app.push_screen(
        SelectDialog(
            "Command palette",
            items,
            lambda entry: entry.run(),
            current_entry,
            wrap_column=2,
            get_synonyms=lambda entry: (entry.name, *entry.synonyms),
        )
    )


def _iter_steps(screen: StepController) -> Iterator[_Entry]:
    for step in list_steps(screen.session.task):
        icon, color = STATUS_ICONS[screen.session.get_status(step.name)]
        show_step = partial(screen.tenfold_app.show_step, step)
        yield _Entry(
            step.name, Span(f"step {icon}", color), _describe_step(step), show_step, (step.title, step.keywords)
        )


def _iter_actions(screen: StepController) -> Iterator[_Entry]:
    for binding in screen.list_active_bindings():
        name = binding.action.partition("(")[0].removeprefix("app.").replace("_", " ")
        if name not in ("move", "show palette"):
            run_action = partial(screen.app.call_next, screen.run_action, binding.action)
            yield _Entry(name, Span(binding.key_display or "", "accent"), binding.tooltip, run_action)


def _iter_models(screen: StepController) -> Iterator[_Entry]:
    def use_model(name: str) -> None:
        set_model(screen, name)
        if not screen.step.is_supervised or screen.step.models:  # This step would not show the model.
            screen.tenfold_app.show_step(get_step("metrics"))

    study = screen.session.study
    if study.target is not None and not study.has_external_predictions:
        for name in screen.session.list_models():
            description = FAMILIES[name].description
            yield _Entry(name, Span("model", "muted"), description, partial(use_model, name), _list_synonyms(name))


def _iter_terms(screen: StepController) -> Iterator[_Entry]:
    def show_term(term: Term) -> None:
        if term.step and get_step(term.step).applies_to(screen.session.task):
            screen.tenfold_app.show_step(get_step(term.step), term.panel)
        screen.tenfold_app.show_message(f"{term.name}: {term.definition}", "accent")

    for term in load_glossary():
        synonyms = (*term.spellings, *term.synonyms)
        if not term.step and any(name in FAMILIES for name in (term.name, *synonyms)):
            continue  # The model's own entry is more useful.
        yield _Entry(term.name, Span("term", "muted"), term.definition, partial(show_term, term), synonyms)


def _iter_metrics(screen: StepController) -> Iterator[_Entry]:
    if screen.session.study.target is not None:
        for name in list_metric_names(screen.session.task):
            metric = METRICS[name]
            fix = SuggestedFix(f"metric {metric.title}", study={"metric": name})
            description = f"Rank models by {metric.title}"
            synonyms = (name, *_list_synonyms(metric.title))
            yield _Entry(metric.title, Span("metric", "muted"), description, partial(screen.apply_fix, fix), synonyms)


def _iter_panels(screen: StepController) -> Iterator[_Entry]:
    for name, panel in screen.get_view().panels.items() if screen.response else ():
        show_panel = partial(screen.tenfold_app.show_step, screen.step, name)
        yield _Entry(name.replace("_", " "), Span("panel", "muted"), panel.title, show_panel)


def _iter_lessons(screen: StepController) -> Iterator[_Entry]:
    for lesson in load_lessons():
        open_lesson = partial(screen.tenfold_app.open_lesson, lesson)
        yield _Entry(lesson.id, Span("lesson", "muted"), lesson.title, open_lesson, (lesson.title, lesson.keywords))


def _list_synonyms(name: str) -> list[str]:
    """Return the glossary's other names for the model or metric `name`."""
    names_by_term = ((term.name, *term.spellings, *term.synonyms) for term in load_glossary())
    return [synonym for names in names_by_term if name in names for synonym in names]


def _describe_step(step: Step) -> str:
    """Return the step's description, prefixed with its title unless the title contains the step's name."""
    is_name_in_title = step.name.replace("-", "") in step.title.casefold().replace("-", "").replace(" ", "")
    return step.question if is_name_in_title else f"{step.title}: {step.question}"


def show_findings(screen: StepController) -> None:
    """Open the list of findings. Enter applies one's suggested fix, and Delete dismisses or restores it."""
    state = screen.session.state

    def apply_fix(finding: Finding) -> None:
        if finding.suggested_fix:
            screen.apply_fix(finding.suggested_fix)

    def toggle_finding(finding: Finding) -> None:
        screen.update_session_state(state.toggle_finding(finding))

    def build_cells(finding: Finding) -> list[Cell]:
        if state.is_dismissed(finding):
            return ["", Span(f"Dismissed: {finding.text}", "muted")]
        fix_hint = f" [⏎ {finding.suggested_fix.label}]" if finding.suggested_fix else ""
        return [Span(*LEVEL_MARKERS[finding.level]), finding.text + fix_hint]

    findings = sorted(screen.get_findings(include_dismissed=True), key=state.is_dismissed)
    items = [(finding, build_cells(finding)) for finding in findings]
    delete_action = ("delete", "dismiss or restore", toggle_finding)
    screen.app.push_screen(SelectDialog("Findings", items, apply_fix, wrap_column=1, secondary_action=delete_action))
