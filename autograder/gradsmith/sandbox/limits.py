"""What a submission may use. Each field is a course setting: `c.Gradsmith.FIELD`."""

from dataclasses import dataclass

MB = 1_000_000


@dataclass(frozen=True)
class Limits:
    #: Seconds for one cell.
    timeout: float = 30
    #: Seconds for one submission, replays included.
    total_timeout: float = 600
    #: For all of a submission's processes together, Python and torch included.
    memory_mb: float = 2000
    processes: int = 64
    #: One file that the code writes, and all of them together.
    file_mb: float = 100
    disk_mb: float = 500
    #: Text kept from one cell. A submission keeps 200 times this in all, pictures included.
    output_kb: float = 10
    #: One handed-in notebook, and the other handed-in files together.
    notebook_mb: float = 50
    confine: bool = True
    #: Further files and folders that confined code may read.
    readable: tuple[str, ...] = ()

    @property
    def output_bytes(self) -> int:
        return int(self.output_kb * 1000 * 200)
