"""A network with its day's adapter, templates and calibration, as one ONNX graph."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

import torch
from torch import Tensor, nn

from app.encoding.runtimes.small_file import store_in_8_bits
from app.learning.matching.adapter import Adapted, Adapter, split_length
from app.learning.matching.confidence import Calibration, with_defects
from app.learning.matching.patch_bank import PatchBank
from app.learning.matching.scores import Prototypes, match
from app.learning.matching.support import Member, adapt, columns_of, mu_of
from app.learning.networks.network import Network

OPSET = 18  # the one that torch's exporter writes natively; a later one would shut out older runtimes


class Portable(nn.Module):
    def __init__(
        self,
        network: Network,
        adapter: Adapter,
        calibration: Calibration,
        members: Sequence[Member],
        inspection: tuple[int, PatchBank] | None = None,  # the normal label's number, and its bank
        pool: Executor | None = None,
    ) -> None:
        super().__init__()
        self.network, self._adapter, self._calibration = network, adapter.portable(), calibration
        label_ids, self._labels = columns_of(members)
        self._inspection, width = inspection, adapter.queries(mu_of(members[:1])).directions.shape[1]
        # The directions are most of a large file. In 16 bits, a similarity is still right to four decimals.
        self._directions, self._lengths = torch.empty(len(members), width, dtype=torch.half), torch.empty(len(members))
        sums = torch.zeros(len(label_ids), width)
        for rows, (directions, lengths) in adapt(adapter, members, pool):
            self._directions[rows], self._lengths[rows] = directions, lengths
            sums.index_add_(0, self._labels[rows], directions)
        self._prototypes = Prototypes.of(*split_length(sums), self._labels.bincount())

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map one uint8 image [size, size, 3] to each label's confidence, and the novelty."""
        templates, patches = self.network.templates_and_patches(image[None])
        queries = self._adapter.queries(templates[:, 0])
        taught = Adapted(self._directions.float(), self._lengths)
        found = match(self._adapter, queries, taught, self._labels, self._prototypes)
        novelty = self._calibration.novelty(found.signs)
        if self._inspection:
            normal_column, bank = self._inspection
            novelty = with_defects(novelty, found.scores, normal_column, bank.novelty(bank.distances(patches)))
        return self._calibration.confidences(found.scores, novelty)[0], novelty[0]

    def as_onnx(self, metadata: Mapping[str, str], *, in_8_bits: bool = False) -> bytes:
        example = torch.zeros(self.network.input_size, self.network.input_size, 3, dtype=torch.uint8)
        for name in ("torch.onnx", "onnxscript", "onnx_ir"):  # they log every pass, and each operator library we lack
            logging.getLogger(name).setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self.eval(),
                (example,),
                input_names=["image"],
                output_names=["confidences", "novelty"],
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with the server's paths
        program.model.metadata_props.update(metadata)
        model = program.model_proto
        if in_8_bits:
            store_in_8_bits(model)
        return model.SerializeToString()
