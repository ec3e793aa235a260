"""A subchart that is an install of its own is shown with its own version, and not with its parent's."""

import pytest
from google.protobuf.json_format import MessageToDict

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import annotations_of
from gpu_lifecycle.model.ownership import VERSION
from tests.decisions.playable import rendered
from tests.fake import program
from tests.fake.program import _Recorder
from tests.support.plans import plan_of
from tests.support.sources import sample, upstream


@pytest.mark.parametrize(
    ("addon", "render", "versions"),
    [
        ("nvidia", "nvidia-gpu-operator/v25.10.1", {"nfd": "0.18.2", "nvidia": "v25.10.1"}),
        ("amd", "amd-gpu-operator/v1.4.1", {"nfd": "0.16.1", "kmm": "v1.0.0", "amd": "v1.4.1"}),
    ],
)
def test_the_chart_label_gives_the_version(addon, render, versions):
    assert plan_of({"cert-manager": {"external": True}, addon: upstream(addon, render)}).own_versions == versions


def test_without_a_label_the_image_gives_it():
    assert plan_of({"gpustack": sample("gpustack")}).own_versions == {
        "gpustack": "0.12.2",
        "kueue": "0.17.0",
        "nfd": "0.19.0",
        "gpustack-csi-nfs": "4.13.4",
        "gpustack-csi-s3": "0.43.7",
    }


def test_the_output_that_fleet_status_reads_has_it_and_the_markers_do_not(fake, fake_stack, monkeypatch):
    outputs, register = [], _Recorder.RegisterResourceOutputs

    def record(recorder, request):
        outputs.append(MessageToDict(request.outputs))
        return register(recorder, request)

    monkeypatch.setattr(_Recorder, "RegisterResourceOutputs", record)
    monkeypatch.setattr(program, "_declared", {})

    fake_stack.configure({"nvidia": rendered("nvidia", "nvidia-gpu-operator/v25.10.1")}).up().ok()

    assert [each["addons"] for each in outputs if "addons" in each][-1] == {"nfd": "0.18.2", "nvidia": "v25.10.1"}
    assert {each["version"] for each in outputs if "version" in each} == {"0.18.2", "v25.10.1"}
    assert {annotations_of(each)[VERSION] for each in fake.all(kinds.DEPLOYMENT)} == {"nvidia v25.10.1"}
