"""A repro's `setup`: run once per environment, into a layer of its own, so the shared files stay as they are."""

import os
from dataclasses import dataclass
from pathlib import Path

from bisector.envs.lock import Lock
from bisector.envs.pruning import disk_usage
from bisector.envs.venv import Venv
from bisector.envs.workspace import remove_tree
from bisector.index import pip_config
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.model.observation import RunOutput
from bisector.runner.home import Home
from bisector.runner.launch import Job
from bisector.runner.request import RunRequest, write_files
from bisector.runner.runtimes import Confinement
from bisector.runner.warmup import NotReadyError
from bisector.store.locks import lock

_PATIENCE = 3600.0
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")


@dataclass(frozen=True)
class Layer:
    root: Path
    venv: Venv  # sees the base environment's packages, and takes what pip installs

    @property
    def folder(self) -> Path:
        return self.root / "setup"


def layer_of(order: RunRequest, base: Venv) -> Layer | None:
    if not order.repro.setup:
        return None
    root = base.root.parent.parent / "layers" / digest(base.root.name, _setup_digest(order))[:20]
    return Layer(root, Venv(root / "venv", base.interpreter))


def network_access(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Plain and secret variables that reach the network as this machine does. A CA bundle is copied to `folder`."""
    plain = {}
    bundle = pip_config.ca_bundle()
    if bundle and Path(bundle).is_file():
        (folder / "ca.pem").write_bytes(Path(bundle).read_bytes())
        plain = dict.fromkeys(_CA_VARIABLES, str(folder / "ca.pem"))
    routes = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    routes["PIP_INDEX_URL"] = pip_config.index_url()
    routes["PIP_EXTRA_INDEX_URL"] = " ".join(url for url in pip_config.extra_index_urls() if url.startswith("http"))
    routes["PIP_FIND_LINKS"] = " ".join(pip_config.find_links())
    routes["PIP_NO_INDEX"] = str(int(pip_config.no_index()))
    secret = {name: value for name, value in routes.items() if "@" in value}
    return plain | {name: value for name, value in routes.items() if name not in secret}, secret


def ensure_layer(depot: Home, order: RunRequest, recipe: Lock, base: Venv, cancel: Cancel) -> None:
    layer = layer_of(order, base)
    if layer is None:
        return
    with lock(depot.layout.lock_file(layer.root.name), cancel):
        if (layer.root / "done").exists():
            return
        # What pip chose for the first build holds for the others, wherever it can.
        chosen = depot.layout.root / "setup-pins" / digest(_setup_digest(order), base.interpreter.version)
        for pins in dict.fromkeys([chosen.read_text() if chosen.exists() else "", ""]):
            output = _run_setup(depot, order, base, layer, f"torch=={recipe.torch.version}\n{pins}", cancel)
            if output.exit_code == 0:
                break
        else:
            raise NotReadyError("`setup` fails", output, lasting=False)
        if (layer.venv.site / "torch").exists():
            raise UnusableBuildError(
                "`setup` installs another torch; install that package with `pip install --no-deps`"
            )
        if not chosen.exists():
            chosen.parent.mkdir(exist_ok=True)
            chosen.write_text("".join(f"{name}=={version}\n" for name, version in layer.venv.distributions().items()))
        (layer.root / "done").touch()
    depot.pruner.make_room(disk_usage(layer.root))


def _run_setup(depot: Home, order: RunRequest, base: Venv, layer: Layer, constraints: str, cancel: Cancel) -> RunOutput:
    remove_tree(layer.root)
    layer.venv.finish()
    (layer.venv.site / "base.pth").write_text(f"import site; site.addsitedir({str(base.site)!r})\n")
    write_files(order.repro, order.repro.files, layer.folder)
    with depot.workspace.folder() as folder:
        (folder / "constraints.txt").write_text(constraints)
        plain, secret = network_access(folder)
        variables = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_CONSTRAINT": (folder / "constraints.txt").as_uri(),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "VIRTUAL_ENV": str(layer.venv.root),
            "REPRO_SETUP_DIR": str(layer.folder),
            "REPRO_DIR": str(layer.folder),
        }
        job = Job(
            base.interpreter,
            ["/bin/sh", "-ec", "\n".join(f"{{ {command}\n}} || exit" for command in order.repro.setup)],
            layer.folder,
            max(_PATIENCE, order.repro.timeout),
            Confinement(
                readable=(base.root, folder),
                writable=(layer.root,),
                mounts=tuple((mount.source, mount.target) for mount in order.repro.mounts),
                secrets={**secret, **order.secrets},
                network=True,
            ),
            path=[layer.venv.bin, base.bin],
            variables={**plain, **variables, **order.repro.env},
            aliases={str(base.root): "/venv", str(layer.venv.root): "/venv", str(layer.folder): "/setup"},
        )
        return depot.launcher.run(job, cancel).output


def _setup_digest(order: RunRequest) -> str:
    repro = order.repro
    return digest(repro.setup, dict(repro.files), dict(repro.env))
