"""Defines a student's files, and its description in the API."""

from typing import NamedTuple

from pydantic import BaseModel, Field

from quadcal.evaluation.estimate import Estimate
from quadcal.scoring.base import ModelIdentity
from quadcal.task.omitted import omitted_if


class StudentFiles(NamedTuple):
    onnx: bytes
    tokenizer: bytes


class StudentInfo(BaseModel):
    """Describes a student. Its shares were measured on the held-out texts of the pool."""

    encoder: ModelIdentity = Field(description="The encoder that was fine-tuned.")
    teacher_version: int | None = Field(
        description="The version that was first fitted with the full calibrator. Null if it is this one."
    )
    n_trained: int = Field(description="The pool's texts and the labelled rows that it has learned from.")
    n_held_out: int = Field(description="The pool's texts that chose the threshold for deferring.")
    max_disagreement: float
    agreement: float = Field(
        description="How often the answers, deferrals included, are the full calibrator's."
    )
    deferred_share: float = Field(description="How often the student leaves an input to the full calibrator.")
    agreement_alone: float = Field(description="The agreement if nothing is deferred.")
    accuracy_alone: Estimate | None = Field(description="The report's accuracy if nothing is deferred.")
    micro_f1_alone: Estimate | None = omitted_if(None, "The same for a multilabel task's F1.")
    rows_per_second: float = Field(description="The speed of the student alone, on the server that made it.")
