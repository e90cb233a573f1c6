"""When updates run. Each timetable hands the same `Learner` the same batches."""

from sb3_nature.learning.timetables.graphed import Graphed
from sb3_nature.learning.timetables.inline import Report, Timetable
from sb3_nature.learning.timetables.interleaved import Interleaved, Meanwhile
from sb3_nature.learning.timetables.overlapped import Overlapped

__all__ = ["TIMETABLES", "Graphed", "Meanwhile", "Overlapped", "Report", "Timetable"]

TIMETABLES: dict[str, type[Timetable]] = {
    "inline": Timetable,
    "overlapped": Overlapped,
    "interleaved": Interleaved,
    "graphed": Graphed,
}
