"""`tenfold guide`: lists the lessons, opens one in the app, or runs their checks."""

from typing import Any

import click

from engine.client import EngineClient
from engine.schema.exceptions import UsageError
from engine.schema.protocol import ExportFile, RunStep, StepRequest
from tui.cli import completion, output
from tui.cli.appearance import APPEARANCE_FLAGS
from tui.cli.flags import ENGINE_FLAGS, JSON_FLAG, ParsedArguments
from tui.cli.launch import launch_app
from tui.guide.lesson import COURSE_TITLES, Lesson, list_lesson_ids, load_lesson, load_lessons
lazy from tui.guide import progress, requests, views
lazy from tui.guide.outcome import LessonOutcome, build_run_variables, evaluate_lesson
lazy from tui.render.text import render_titled_panel


def _complete_lessons(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[Any]:
    return list(completion.create_completer(list_lesson_ids())(ctx, parameter, incomplete))


@click.command(
    "guide",
    params=[
        # The first two are eager, because the appearance flags depend on whether the app opens.
        click.Argument(
            ["lesson_id"], metavar="[LESSON]", required=False, is_eager=True, shell_complete=_complete_lessons
        ),
        click.Option(
            ["--check"], is_flag=True, is_eager=True, help="Run the checks without the app; exit with 1 if one fails"
        ),
        JSON_FLAG,
        *ENGINE_FLAGS,
        *APPEARANCE_FLAGS,
    ],
)
def run_guide(lesson_id: str | None, check: bool, as_json: bool, **raw_options: Any) -> int:
    """List the lessons of the guide, or open one."""
    lessons = [load_lesson(lesson_id)] if lesson_id else load_lessons()
    arguments = ParsedArguments({}, raw_options)
    if check:
        with arguments.create_client(None) as client:
            return _check_lessons(client, lessons, as_json)
    if as_json:
        raise UsageError("--json needs --check.")
    if lesson_id:
        return launch_app(None, arguments, lessons[0])
    for course in COURSE_TITLES:
        course_lessons = [lesson for lesson in lessons if lesson.course == course]
        panel = views.build_course_panel(course, course_lessons, progress.list_completed_lessons())
        output.print_lines(render_titled_panel(panel, output.get_text_width()))
    print(f"\nOpen one with: tenfold guide {lessons[0].id}")
    return 0


def run_lesson(client: EngineClient, lesson: Lesson) -> LessonOutcome:
    """Run every request of `lesson` with its own options, and evaluate it."""

    def fetch_variables(request: StepRequest, options: dict[str, Any]) -> dict[str, Any]:
        response = output.wait_for_response(client.iter_replies(RunStep, request), request.step)
        return build_run_variables(request, response, requests.build_view_state(request.step, options))

    state = requests.build_initial_state(lesson)
    for model_file, request in requests.build_save_requests(lesson, state).items():
        output.wait_for_reply(client.iter_replies(ExportFile, request, "save", model_file))
    main_variables = fetch_variables(state.build_request(lesson.step), lesson.options)
    variables_by_run = {
        name: fetch_variables(requests.build_run_request(lesson, run, state), run.options)
        for name, run in lesson.runs.items()
    }
    return evaluate_lesson(lesson, main_variables, variables_by_run)


def _check_lessons(client: EngineClient, lessons: list[Lesson], as_json: bool) -> int:
    """Print the checks of `lessons`, and return the exit code."""
    records, passed_count = [], 0
    for lesson in lessons:
        outcome = run_lesson(client, lesson)
        passed_count += outcome.has_passed
        records.append({"id": lesson.id, "title": lesson.title, "step": lesson.step, "checks": outcome.checks})
        if not as_json:
            panel = views.build_checks_panel(outcome).replace(title=f"{lesson.id}: {lesson.title}")
            output.print_lines(render_titled_panel(panel, output.get_text_width()))
    if as_json:
        output.print_json({"lessons": records})
    else:
        print(f"\n{passed_count} of {len(lessons)} passed.")
    return 0 if passed_count == len(lessons) else 1
