"""One run of `certified-logei score`, from its checked options to its output."""

import argparse
import contextlib
import sys
from typing import Any

from certified_logei._tables import cells, pipeline, reading, writing
from certified_logei._tables.pipeline import Predictions
from certified_logei._tables.scoring import BestRows, Scorer, largest_ei
from certified_logei._tables.source import Source, Wanted, listed
from certified_logei.lognormal import rounded_log
from certified_logei.selection.stream import Selection


def score_file(options: argparse.Namespace) -> list[str]:
    """Write the results, and return what the user should be told besides."""
    best = options.best if options.log_best is None else options.log_best
    if options.function.endswith("lognormal") and options.log_best is None:
        best = rounded_log(best)
    maximize = not options.minimize
    scorer = Scorer(options.function, best, maximize, options.grad, options.bounds, options.prefix)
    wanted = Wanted(options.mean, options.std, options.var)
    with contextlib.ExitStack() as files:
        source = files.enter_context(
            reading.opened(options.file, wanted, options.decimal, options.encoding)
        )
        wants_rows = options.output or not options.max_ei
        writer = files.enter_context(writing.writing(options.output)) if wants_rows else None
        report = _Job(source, scorer, writer, options).run()
    if report:
        print(",".join(report), ",".join(map(repr, report.values())), sep="\n")
    return source.notes


class _Job:
    def __init__(
        self,
        source: Source,
        scorer: Scorer,
        writer: writing.Writer | None,
        options: argparse.Namespace,
    ) -> None:
        self.source, self.scorer, self.writer, self.options = source, scorer, writer, options
        self.row_name = options.prefix + "source_row"
        added = [*scorer.names, *[self.row_name] * bool(options.top)]
        if writer and (taken := [name for name in added if name in source.names]):
            raise ValueError(
                f"The input already has {listed(taken)}. Name the new columns with --prefix."
            )
        self.top = BestRows(scorer, options.top) if options.top else None
        self.winner = Selection(scorer.objective, 1) if options.max_ei else None
        self.winning_row = 0

    def _encoded(self, rows: Predictions) -> Any:
        if self.writer is None or self.top:
            return None
        table = self.scorer.extended(rows.table, rows.mean, rows.std)
        return self.writer.encode(table, self.source.columns[:2])

    def run(self) -> dict[str, Any] | None:
        """Returns the report of --max-ei."""
        blocks = pipeline.prepared(
            self.source,
            self._encoded,
            skip_invalid=self.options.skip_invalid,
            typed=bool(self.writer and self.writer.keeps_types),
            workers=self.options.workers,
            quiet=self.options.quiet
            or bool(self.writer and not self.top and _to_screen(self.options)),
        )
        valid = total = 0
        with contextlib.closing(blocks):
            for before, rows, encoded in blocks:
                numbers = rows.kept + (before + 1)
                if self.top:
                    self.top.add(
                        rows.table.append_column(self.row_name, cells.from_numpy(numbers)),
                        rows.mean,
                        rows.std,
                    )
                elif self.writer:
                    self.writer.write(encoded)
                if self.winner and len(numbers):
                    self.winner.add(rows.mean, rows.std, self.scorer.best, workers=1)
                    if (position := self.winner.summary().rows.index[0] - valid) >= 0:
                        self.winning_row = int(numbers[position])
                valid, total = valid + len(numbers), before + rows.size
        if valid < total:
            self.source.notes.append(f"Left out {total - valid} of {total} rows as invalid.")
        if self.top and self.writer:
            self._write_top(self.top, self.writer)
        if not self.winner:
            return None
        if not valid:
            raise ValueError("There are no rows, so there is no largest EI.")
        report = largest_ei(self.scorer.objective, self.winner.summary().rows)
        return {"source_row": self.winning_row} | report

    def _write_top(self, top: BestRows, writer: writing.Writer) -> None:
        table, mean, std, exact = top.result()
        writer.write(writer.encode(self.scorer.extended(table, mean, std)))
        if not exact:
            self.source.notes.append("Some rows were too close to order, and count as ties.")


def _to_screen(options: argparse.Namespace) -> bool:
    """Whether the rows go to a terminal, where a bar would overwrite them."""
    return options.output is None and sys.stdout.isatty()
