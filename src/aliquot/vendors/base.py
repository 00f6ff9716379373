"""What Aliquot asks of a maker of accelerators. aliquot.drivers.base has the part that talks to its driver."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.kind import Kind, Offer, Resources
from aliquot.model.request import Mode, Request, Selector
from aliquot.vendors.fit_rule import FitRule

if TYPE_CHECKING:
    from aliquot.model.holding import Holding, Owner

VendorsKind = TypeVar("VendorsKind", bound=Kind)


class Written(NamedTuple):
    """A figure in a container's resources, and the name that it was written under. Memory is in MiB."""

    name: str
    value: int


class Rounded(NamedTuple):
    request: Request
    figures: dict[str, int]  # by role: what the pod should say, so that reading it again gives the same request


class RuntimeVariable(NamedTuple):
    """An environment variable that tells the vendor's container runtime what to give a container."""

    name: str
    annotation_prefix: str  # of the pod annotation that the scheduler writes its value to
    may_be_empty: bool = True  # If so, containers that don't need it get it empty, which overrides their image's.


class DeviceNode(NamedTuple):
    """A character device. With its numbers given, the host need not have the file."""

    path: str  # in the container
    host_path: str | None = None  # if that differs
    major: int | None = None
    minor: int | None = None


class HostMount(NamedTuple):
    container_path: str
    host_path: str
    read_only: bool = True


class ContainerEdits(NamedTuple):
    """What a container needs in order to reach its slices. The name is CDI's."""

    env: dict[str, str]
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[HostMount, ...] = ()


class PolicyRule(NamedTuple):
    """A validation of the admission policy, in CEL.

    `variables.containers` has the pod's new containers, and `variables.left` the names of those that get their GPUs
    from another device plugin.
    """

    expression: str
    message: str


class DescribedDevice(NamedTuple):
    """A device that only a file describes, as in `aliquot plan`."""

    id: str
    model: str
    memory_mib: int | None
    earlier: Sequence[Device]  # this vendor's devices that come before it on its node
    in_virtual_machine: bool = False
    mode: Mode | None = None  # that it has been switched to


class FixedSize(NamedTuple):
    """One of the sizes that a kind's slices come in."""

    template: str
    memory_mib: int
    cores: int  # percent of the device


class Vendor(ABC, Generic[VendorsKind]):
    """Only the abstract methods have to be written. Those that refuse something raise InputError."""

    name: str  # as Kind.vendor has it
    noun: str  # for one device in a table, such as GPU
    title: str  # for one device in a sentence, such as NVIDIA GPU
    modes: tuple[Mode, ...]  # that its slices can have
    visible_variable: str | None = None  # by which a program is kept to some of its devices, or to none
    needs_limiter = False  # True if its fractions are enforced by our preloaded library
    resizable_modes: tuple[Mode, ...] = ()  # those in which a limiter holds a slice, whose size can therefore change
    how_to_be_resizable = "Remove the annotation."  # advice for a pod that asks to be resizable in another mode

    @property
    def brand(self) -> str:
        """Its name in a sentence, such as NVIDIA."""
        return self.name

    def is_limited(self, mode: Mode) -> bool:
        """Return whether our preloaded library holds a job to a slice in this mode."""
        return mode == "soft" or (mode == "fraction" and self.needs_limiter)

    def why_fixed(self, mode: Mode, template: str | None) -> str | None:
        """Return why a slice in this mode can neither be resized nor be elastic, or None if it can."""
        if mode in self.resizable_modes:
            return None
        if mode == "mig":
            return f"its slice is a MIG instance{f' ({template})' if template else ''}, whose size the hardware fixes"
        if mode == "template":
            return f"its slice is the template {template}, whose size the hardware fixes"
        return f"it has a whole {self.noun}, with no limiter"

    # Resource names

    # Matches the start of each lower-case resource name that means one of its devices, even one that we can't serve.
    # The API server matches on it too, so it keeps to what RE2 and CEL strings allow.
    resource_pattern: str

    @abstractmethod
    def kinds(self) -> list[VendorsKind]:
        """Return its kinds of device, as they are with no configuration."""

    def aliases(self) -> dict[str, str]:
        """Return other words for its kinds, each with the kind's name."""
        return {}

    def resources_under(self, alias: str) -> Resources | None:
        """Return the resource names that go with an alias."""
        return None

    def respell(self, resource: str, beside: Collection[str]) -> str:
        """Correct well-known slips in a lower-case resource name. `beside` has the container's other ones."""
        return resource

    def why_unserved(self, resource: str) -> str | None:
        """Explain a lower-case resource name that asks for something that Aliquot lacks."""
        return None

    def is_in_hardware_domain(self, resource: str) -> bool:
        """Return whether the resource is under a domain in which its own plugin renames the same devices."""
        return False

    # Rounding

    @abstractmethod
    def round(self, kind: VendorsKind, written: Mapping[str, Written], warnings: list[str]) -> Rounded:
        """Turn a container's figures, by their role in Resources, into the request that will be served."""

    def asked_mode(self, annotations: Mapping[str, str]) -> Mode | None:
        """Return the mode that a pod asks for, if that changes how its figures are read. `selectors` checks it."""
        return None

    def mode_annotations(self, mode: Mode) -> dict[str, str]:
        """Return the annotations that give a pod this `asked_mode`."""
        return {}

    def round_in_mode(
        self, kind: VendorsKind, written: Mapping[str, Written], mode: Mode, warnings: list[str]
    ) -> Rounded:
        """Do as `round` does, for a pod that has an `asked_mode`."""
        return self.round(kind, written, warnings)

    def check_placeable(self, kind: VendorsKind, request: Request) -> None:
        """Refuse a request that no node could be given. A pod that already runs isn't asked this."""

    # Annotations

    annotation_keys: tuple[str, ...] = ()  # of pods, that it reads

    def reads_annotation(self, key: str) -> bool:
        return key in self.annotation_keys

    def selectors(self, annotations: Mapping[str, str], kinds: Mapping[str, VendorsKind]) -> dict[str, Selector]:
        """Return which devices a pod allows, by the kind's name. `kinds` has its kinds by name and by alias."""
        return {}

    def remarks(self, request: Request, selector: Selector) -> list[str]:
        """Return warnings about a request that follow from its pod's annotations."""
        return []

    # Fit

    @abstractmethod
    def fit_rule(self, kind: VendorsKind) -> FitRule:
        """Return the rule for slices of this kind, in all of its modes."""

    # Devices with no driver to ask

    takes_any_model = False  # True if a described device is its own unless another vendor knows the model

    @abstractmethod
    def knows_model(self, model: str, kinds: Mapping[str, VendorsKind]) -> bool:
        """Return whether a model's name is meant as one of its own."""

    @abstractmethod
    def described(
        self, device: DescribedDevice, kinds: Mapping[str, VendorsKind], offer: Offer, always_slice: bool
    ) -> Device:
        """Return the device as its node would offer it."""

    def is_hidden(self, device: Device, offer: Offer) -> bool:
        return device.id in offer.hidden_ids

    # Containers

    variables: tuple[RuntimeVariable, ...]  # The first names the devices.
    no_device_value = ""  # for that first variable, in the device plugin's answer to the kubelet
    reports_hand_offs = False  # True if each node's agent reports whether its container runtime gives these devices

    # Other ways of asking its container runtime for devices, which users may not take.
    forbidden_variables: tuple[str, ...] = ()
    forbidden_folders: tuple[str, ...] = ()  # parts of a mount's path
    cdi_domains: tuple[str, ...] = ()  # of annotations, beside CDI's own

    def opens_in_one_container(self, request: Request) -> bool:
        """Return whether its driver lets only one container at a time open the request's slices."""
        return False

    def variable_names(self, request: Request) -> tuple[str, ...]:
        """Return the variables that the grant for this request will fill."""
        return tuple(variable.name for variable in self.variables)

    @abstractmethod
    def edits(self, slices: Sequence[Slice], *, by_cdi_name: bool) -> ContainerEdits:
        """Return what gives a container these slices. `by_cdi_name` is how the node's runtime names devices."""

    def request_variables(self, kind: VendorsKind, resources: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that follow from a container's rounded resources alone."""
        return {}

    def check_variable(self, name: str, value: str | None) -> None:
        """Refuse a user's variable with which the runtime hands out more than a grant. None is a valueFrom."""

    def variable_warning(self, name: str) -> str | None:
        """Return a remark on a user's variable in a pod that has devices."""
        return None

    def policy_rules(self) -> list[PolicyRule]:
        """Return what holds pods to `check_variable` while the webhook is down."""
        return []

    # Nodes, as `aliquot doctor` sees them

    node_labels: tuple[tuple[str, str], ...] = ()  # any of which sends our agent to a node. The first is advised.
    node_sign_pattern: str | None = None  # matches the labels and resources that other software gives its nodes
    missing_runtime_class_hint = ""
    dra_drivers: tuple[str, ...] = ()  # other DRA drivers that hand out its devices

    @property
    def plugin_pattern(self) -> str:
        """Matches part of the pod's name, or the image, of its own device plugin."""
        return rf"{self.name}[\w-]*device-?plugin"

    # Pods under another device plugin, for the exporter

    def is_plugin_resource(self, resource: str) -> bool:
        """Return whether the kubelet's device IDs under this resource name may be its devices'."""
        return re.match(self.resource_pattern, resource.lower()) is not None

    def plugin_holding(self, owner: "Owner", device_id: str) -> "Holding | None":
        """Return what another plugin's device ID stands for, if it has a form that this vendor knows."""
        return None

    def partition_id(self, device_files: Sequence[str]) -> int | None:
        """Return the partition that a container with a template holds, going by the names in its /dev."""
        return None

    # Advice, which knows a device only by the model that its meter reported

    def kind_of_model(self, model: str, kinds: Sequence[VendorsKind]) -> VendorsKind | None:
        """Return the first of its kinds that a device of this model can be."""
        for kind in kinds:
            if self.knows_model(model, {kind.name: kind}):
                return kind
        return None

    def fixed_sizes(self, kind: VendorsKind, mode: Mode | None = None) -> Sequence[FixedSize] | None:
        """Return the sizes that its slices come in, smallest first, or None if they can have any size.

        `mode` is that of the slice in question, if it is known.
        """
        return None

    def device_of_model(self, kind: VendorsKind, model: str, memory_mib: int | None, offer: Offer) -> Device | None:
        """Return such a device as a node would offer it, or None if nothing says how large it is."""
        if memory_mib is None:
            return None
        device = DescribedDevice(id="", model=model, memory_mib=memory_mib, earlier=())
        return self.described(device, {kind.name: kind}, offer, always_slice=True)

    def mig_device_of_model(self, kind: VendorsKind, model: str, offer: Offer) -> Device | None:
        """Return such a device as a node would offer it in MIG mode, or None if its profiles are not known."""
        return None


def for_every_variable(condition: str) -> str:
    """In CEL, whether the condition holds for each variable `e` of each container `c`."""
    return f"variables.containers.all(c, c.?env.orValue([]).all(e, {condition}))"
