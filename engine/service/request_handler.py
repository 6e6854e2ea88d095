"""Handles client messages. A cached response is served without importing numpy, pandas or scikit-learn."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from engine import run_history
from engine.runtime import worker
from engine.runtime.disk_cache import CacheEntryLostError
from engine.runtime.job import Job
from engine.runtime.lazy_imports import guard_imports, import_core_modules
from engine.runtime.lru_cache import LRUCache
from engine.runtime.scheduler import Scheduler
from engine.runtime.versions import get_code_version
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.holdout_usage import list_holdout_evaluations
from engine.schema.protocol import (
    EngineMessage,
    ExportCompleted,
    ExportFile,
    FetchRows,
    JobMessage,
    PreviewExpression,
    ResponseMessage,
    RunStats,
    RunStep,
    StepRequest,
    StepResponse,
)
from engine.schema.step_registry import get_step
from engine.schema.steps.base import Step
from engine.schema.steps.history import ScoredRun
from engine.tables.sources import SourceCache

if TYPE_CHECKING:
    from engine.step_context import StepContext, StudyCache
    from engine.tables.row_query import QueryableRows


class RequestHandler:
    """Runs steps, row queries and exports, and caches final responses."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.sources = SourceCache()
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._study_cache: StudyCache | None = None
        self._scored_runs: LRUCache[ScoredRun] = LRUCache(8)
        self._row_cache: LRUCache[QueryableRows] = LRUCache(4)

    def handle_message(self, job: Job, message: JobMessage) -> Iterator[EngineMessage]:
        """Yield the replies to `message`, running its tasks as part of `job`."""
        request = message.request.normalize()
        if isinstance(message, RunStep):
            if message.reload_source:
                self.sources.invalidate_files()
            yield from self._run_step(job, request, is_recorded=message.is_recorded)
            if job.is_interactive:  # Preload the modules that the app's next request is likely to need.
                self._warm_up(get_step("metrics"))
                import_core_modules()
        elif isinstance(message, PreviewExpression):
            study_cache = self._warm_up(get_step(request.step))
            from engine.service.expression_preview import preview_expression

            yield preview_expression(study_cache, message)
        elif isinstance(message, FetchRows):
            yield self._get_selected_rows(job, request, message.row_selector).get_page(
                message.query, job.id, message.offset, message.limit
            )
        else:
            message.output_file.validate(request.study, *request.list_input_paths())
            yield ExportCompleted(job.id, message.output_file.path, self._export_file(job, request, message))

    def _run_step(self, job: Job, request: StepRequest, *, is_recorded: bool) -> Iterator[ResponseMessage]:
        start_time = time.monotonic()

        def make_reply(
            response: StepResponse[Any], fit_count: int, cached_fit_count: int, *, is_final: bool
        ) -> ResponseMessage:
            stats = RunStats(fit_count, cached_fit_count, round(time.monotonic() - start_time, 3))
            body = msgspec.msgpack.encode(response.replace(stats=stats), enc_hook=lambda array: array.tolist())
            return ResponseMessage(job.id, body, is_final)

        digests = self._get_source_digests(request)
        if cache_entry := self._load_cache_entry(self._make_cache_key(request)):
            cached_response, scored_run = cache_entry
            if scored_run and is_recorded:
                run_history.record_run(scored_run)
            yield make_reply(
                cached_response,
                0,
                cached_response.stats.fit_count + cached_response.stats.cached_fit_count,
                is_final=True,
            )
            return
        context = self._create_context(job, request)
        from engine.service.preview import iter_previews

        min_fit_count = 0
        for output in iter_previews(context) if job.is_interactive else ():
            # Keep the preview visible until one model has been scored on all folds.
            min_fit_count = request.study.fold_count if context.step.is_supervised else 0
            yield make_reply(context.build_response(output), 0, 0, is_final=False)
        job.reset_fit_counts()
        for output in context.step.import_module("engine.steps").run_step(context, context.params):
            fit_count, cached_fit_count = job.count_fits(cached=False), job.count_fits(cached=True)
            latest_reply = make_reply(context.build_response(output), fit_count, cached_fit_count, is_final=False)
            if job.is_interactive and fit_count + cached_fit_count >= min_fit_count:
                yield latest_reply
        scored_run = self._find_scored_run(context, output.result)
        if scored_run and is_recorded:
            run_history.record_run(scored_run)
        # If a source was reloaded during the run, the response must not be cached under its new digest.
        if context.is_cacheable and self._get_source_digests(request) == digests:
            encoded_entry = msgspec.msgpack.encode((msgspec.Raw(latest_reply.body), scored_run))
            self._cache.put(self._make_cache_key(request), encoded_entry)
        self._cache.evict_entries_if_due()
        yield latest_reply.replace(is_final=True)

    def _find_scored_run(self, context: StepContext, result: Any) -> ScoredRun | None:
        if not context.step.is_supervised or context.study.has_external_predictions:
            return None
        from engine.service.run_detection import find_scored_run

        return find_scored_run(context, result, self._scored_runs)

    def _load_cache_entry(self, key: str) -> tuple[StepResponse[msgspec.Raw], ScoredRun | None] | None:
        with suppress(CacheEntryLostError):
            if cache_ref := self._cache.find(key):
                return msgspec.msgpack.decode(cache_ref.load(), type=tuple[StepResponse[msgspec.Raw], ScoredRun | None])
        return None

    def _get_selected_rows(self, job: Job, request: StepRequest, row_selector: list[int]) -> QueryableRows:
        def select_rows() -> QueryableRows:
            context = self._create_context(job, request)
            from engine.tables.row_query import QueryableRows

            module = context.step.import_module("engine.steps")
            if not hasattr(module, "select_rows"):
                raise UsageError(f"The {request.step} step has no per-row output. Try metrics or hierarchy.")
            return QueryableRows(module.select_rows(context, context.params, row_selector))

        return self._row_cache.get_or_create((self._make_cache_key(request), *row_selector), select_rows)

    def _export_file(self, job: Job, request: StepRequest, message: ExportFile) -> list[Finding]:
        context = self._create_context(job, request)
        module = context.step.import_module("engine.steps")
        if hasattr(module, "write_export"):  # The step streams its output instead of building a table in memory.
            return list(module.write_export(context, context.params, message.output_file).findings)
        if message.export_name == "rows":
            rows = self._get_selected_rows(job, request, message.row_selector)
            chunks = rows.apply_query(message.query).iter_csv_chunks()
        else:
            chunks = module.EXPORTS[message.export_name](context, context.params)
        message.output_file.write(chunks, request.study)
        return []

    def _get_source_digests(self, request: StepRequest) -> list[str]:
        return [
            self.sources.get_source(name).digest for name in (request.study.source, request.study.test_file) if name
        ]

    def _make_cache_key(self, request: StepRequest) -> str:
        digests = self._get_source_digests(request)
        # A response that includes the holdout evaluation count is invalidated by each new evaluation.
        evaluates_holdout = get_step(request.step).evaluates_holdout
        holdout_evaluations = (
            sorted(list_holdout_evaluations(digests[-1], request.study.target, request.study.holdout_namespace))
            if evaluates_holdout
            else []
        )
        key_parts = (get_code_version(), digests, request, holdout_evaluations)
        return hashlib.sha256(msgspec.msgpack.encode(key_parts, order="deterministic")).hexdigest()[:40]

    def _create_context(self, job: Job, request: StepRequest) -> StepContext:
        job.report_status("starting")
        start_time, step = time.monotonic(), get_step(request.step)
        if job.is_interactive or step.fits_many_models:
            worker.add_preloaded_module(worker.ALL_FAMILIES_MODULE)
        elif step.is_supervised:
            worker.add_preloaded_module(worker.TRAINING_MODULE)
        if job.is_interactive:
            self._scheduler.start()
        return self._warm_up(step).create_context(job, step, request, start_time)

    def _warm_up(self, step: Step) -> StudyCache:
        """Import the modules for `step` while the fork server preloads its own on another core."""
        if step.starts_workers:
            worker.add_preloaded_module(step.get_module_name("engine.steps"))
            self._scheduler.start()
        with guard_imports():
            from engine.step_context import StudyCache

            step.import_module("engine.steps")
            self._study_cache = self._study_cache or StudyCache(self.sources)
            return self._study_cache
