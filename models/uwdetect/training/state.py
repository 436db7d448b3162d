"""The training state: everything that a run needs to go on as if it had never stopped."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor

from uwdetect.checkpoint import describe, rebuild
from uwdetect.errors import InputError
from uwdetect.loss.detection import TERMS
from uwdetect.networks.network import Network
from uwdetect.networks.tensor_file import TensorFile
from uwdetect.training.config import TrainConfig

FORMAT = TensorFile("uwdetect", "training state", key="uwdetect_training", version=2)
STATE = "state.safetensors"
COLUMNS = ("epoch", "step", "minutes", *TERMS, "mAP50", "mAP50-95", "lr")

Row = dict[str, float]


@dataclass(eq=False)
class State:
    """No random generator is here: the seed and the step decide every batch."""

    config: TrainConfig
    data: str
    counts: list[int]  # the splits' images and boxes, to notice that they have changed
    network: Network
    average: Network
    started: float  # Unix time
    optimizer: dict[str, Tensor] = field(default_factory=dict)  # by "<weight>.<quantity>"
    history: list[Row] = field(default_factory=list)  # a row of `COLUMNS` per checkpoint
    step: int = 0
    minutes: float = 0.0
    losses: list[list[float]] = field(default_factory=list)  # at each step since the last row
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the splits' images and labels
    started_from: str | None = None  # the model that was fine-tuned

    @property
    def validated_step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    @property
    def best(self) -> Row:
        """The row with the highest mAP50-95; of equals, the latest."""
        return max(reversed(self.history), key=lambda row: row["mAP50-95"])

    def out_of_patience(self) -> bool:
        if not (self.config.patience and self.history):
            return False
        return self.history[-1]["epoch"] - self.best["epoch"] >= self.config.patience

    def save(self, folder: Path) -> None:
        header = {
            "network": describe(self.network),
            "options": asdict(self.config),
            "data": self.data,
            "counts": self.counts,
            "started": self.started,
            "history": self.history,
            "step": self.step,
            "minutes": self.minutes,
            "losses": self.losses,
            "fingerprints": self.fingerprints,
            "started_from": self.started_from,
        }
        tensors = {f"optimizer.{key}": value for key, value in self.optimizer.items()}
        tensors |= self.network.state_dict(prefix="network.")
        tensors |= self.average.state_dict(prefix="average.")
        FORMAT.write(folder / STATE, header, tensors)

    @classmethod
    def load(cls, folder: Path) -> "State":
        path = folder / STATE
        header, tensors = FORMAT.read(path)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        network = rebuild(path, header.get("network"), under("network."))
        average = rebuild(path, header.get("network"), under("average."))
        try:
            config = TrainConfig(**header["options"])
            history = [{name: row[name] + 0 for name in COLUMNS} for row in header["history"]]
            data, counts, started = str(header["data"]), header["counts"], float(header["started"])
            state = cls(config, data, counts, network, average, started, history=history)
            if header["format_version"] == 1:  # which was written only together with a row
                state.step = state.validated_step
                state.minutes = history[-1]["minutes"] if history else 0.0
            else:
                state.step, state.minutes = int(header["step"]), float(header["minutes"])
                state.losses = [[float(term) for term in row] for row in header["losses"]]
                state.fingerprints = dict(header["fingerprints"])
                state.started_from = header.get("started_from")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: its options or history are damaged ({error})") from error
        state.optimizer, weights = under("optimizer."), dict(network.named_parameters())
        for key, value in state.optimizer.items():  # a fused optimiser would not notice
            name, _, quantity = key.rpartition(".")
            if name not in weights or value.shape != (
                () if quantity == "step" else weights[name].shape
            ):
                raise InputError(f"{path}: the optimiser's {key} does not fit the network")
        return state
