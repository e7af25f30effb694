"""Defines an encoder that was fine-tuned on a task's own labels, as a member of its blend."""

from dataclasses import dataclass
from functools import cached_property

from quadcal.student.network import Network
from quadcal.student.student import StudentFiles


@dataclass(frozen=True)
class Tuned:
    files: StudentFiles
    lesson: str  # This digest of what it was trained on tells a refit whether to train it again.

    @cached_property
    def network(self) -> Network:
        return Network(*self.files)
