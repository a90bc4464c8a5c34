"""Site profiles, and the time left as schedulers tell it."""

import json
import time
from pathlib import Path

import pytest

from mpisweep.base.errors import InputError
from mpisweep.cluster import sites, walltime
from mpisweep.cluster.sites import built_in, find_site
from mpisweep.cluster.walltime import time_left
from support.batch import write_program
from support.sweeps import ROOT

PBS, SLURM = {"PBS_JOBID": "7.server"}, {"SLURM_JOB_ID": "7"}
FACILITIES = ["aurora", "frontier", "perlmutter", "polaris", "sirius", "sophia", "sunspot"]


@pytest.fixture(autouse=True)
def long_wait_for_schedulers(monkeypatch):
    """A stand-in for squeue or qstat may be slow to start on a loaded machine."""
    monkeypatch.setattr(walltime, "_PATIENCE_S", 25)


@pytest.mark.parametrize(
    ("hostname", "environ", "name"),
    [
        ("x3005c0s1b0n0", PBS, "polaris"),
        ("x3200c0s1b0n0", {**PBS, "PBS_O_HOST": "sirius-uan-0001"}, "sirius"),
        ("polaris-login-02.hsn.cm.polaris.alcf.anl.gov", {}, "polaris"),
        ("x4217c5s2b0n0", PBS, "aurora"),
        ("x1921c0s0b0n0", PBS, "sunspot"),
        ("sophia-gpu-07", PBS, "sophia"),
        ("nid001234", SLURM, "perlmutter"),
        ("login13", {"NERSC_HOST": "perlmutter"}, "perlmutter"),
        ("frontier01234", SLURM, "frontier"),
        ("nid005000", {**SLURM, "SLURM_CLUSTER_NAME": "lumi"}, "slurm"),
        ("x1000c0s0b0n0", SLURM, "slurm"),
        ("node1", {**SLURM, **PBS}, "slurm"),
        ("node1", PBS, "pbs"),
        ("x1-carbon", {}, "local"),
        ("", {}, "local"),
    ],
)
def test_a_site_is_detected(hostname, environ, name):
    assert find_site(None, environ, hostname).name == name


@pytest.mark.parametrize("name", built_in())
def test_a_built_in_profile_is_valid_as_a_users_own_and_admits_that_it_is_untried(name):
    site = find_site(name, {}, "")
    assert site == find_site(
        str(Path(sites.__file__).with_name("profiles") / f"{name}.json"), {}, ""
    )
    assert (f"never been run on {name.title()}" in " ".join(site.notes)) == (name in FACILITIES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_own_profile_extends_a_built_in_one(tmp_path, encoding):
    text = '{"extends": "sirius", // mine\r\n'
    text += '"env": {"TMPDIR": null, "N": 2}, "chunk": "a=1", "devices": null,}'
    (tmp_path / "lab.json").write_bytes(text.encode(encoding))
    site = find_site(str(tmp_path / "lab.json"), {}, "")
    assert (site.name, site.scheduler, site.chunk, site.devices) == ("lab", "pbs", "a=1", None)
    assert (site.env["N"], site.env["NCCL_CROSS_NIC"], "TMPDIR" in site.env) == ("2", "1", False)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"device": 4}', "device: a profile has no such key. Did you mean 'devices'?"),
        ('{"devices": 0}', "devices: 0 can't be used here. Write a whole number"),
        ('{"extends": "polars"}', "Did you mean 'polaris'?"),
        ('{"launcher": "mpirun"}', 'launcher: "mpirun" is unknown'),
        ('{"scheduler": "lsf"}', '"pbs" or "slurm"'),
        ('{"directives": ["-a\\nls"]}', "directives[0]"),
        ('{"directives": ["#PBS -V"]}', "without #PBS"),
        ('{"env": {"A;B": 1}}', "env.A;B"),
        ('{"env": {"A\\n": 1}}', "env.A"),
        ('{"env": {"A": [1]}}', "env.A"),
        ('{"setup": "module load x"}', "Write a list"),
        ('{"devices": 1, "devices": 2}', "not JSON"),
        ('{"devices": 1', "not JSON: line 1"),
        ("", "not JSON"),
        ("[]", "a profile is an object"),
    ],
)
def test_an_error_in_a_profile_is_named(tmp_path, text, said):
    (tmp_path / "lab.json").write_text(text)
    with pytest.raises(InputError) as raised:
        find_site(str(tmp_path / "lab.json"), {}, "")
    assert "lab.json" in str(raised.value) and said in str(raised.value)


@pytest.mark.parametrize(
    ("name", "said"),
    [("polars", "Did you mean 'polaris'"), ("", "one of: aurora"), ("no.json", "can't be read")],
)
def test_an_unknown_site_is_refused(name, said):
    with pytest.raises(InputError, match=said):
        find_site(name, {}, "")


def answered(tmp_path, program, answer, environ):
    (tmp_path / "answer").write_text(answer)
    write_program(tmp_path / program, f'/bin/cat "{tmp_path}/answer"')
    return time_left({**environ, "PATH": str(tmp_path)})


def test_outside_a_job_there_is_no_limit_and_slurms_end_time_needs_no_command():
    assert time_left({}) == (None, "")
    ends = {**SLURM, "PATH": "", "SLURM_JOB_END_TIME": str(int(time.time()) + 900)}
    assert time_left(ends) == (pytest.approx(900, abs=30), "")


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("0:42", 42),
        ("59:01", 3541),
        ("1:02:03", 3723),
        ("2-00:00:05", 172805),
        ("UNLIMITED", None),
        ("INVALID", 0),
    ],
)
@pytest.mark.processes
def test_squeue_is_read(tmp_path, answer, left):
    assert answered(tmp_path, "squeue", answer + "\n", {**SLURM, "SLURM_JOB_END_TIME": "1"}) == (
        left,
        "",
    )


@pytest.mark.parametrize(
    ("started_ago", "used", "left"),
    [
        (600, "00:08:00", 3000),
        (600, None, 3000),
        (None, "00:08:00", 3120),
        (-7200, "00:08:00", 3120),
        (9000, "00:08:00", 3120),
        (3700, None, 0),
    ],
)
@pytest.mark.processes
def test_qstat_is_read_even_where_its_json_is_invalid(tmp_path, started_ago, used, left):
    job = {
        "Resource_List": {"soft_walltime": "00:05:00", "walltime": "01:00:00"},
        "Variable_List": {"A": "X"},
    }
    if used:
        job = {"resources_used": {"walltime": used}, **job}
    if started_ago is not None:
        job["stime"] = time.ctime(time.time() - started_ago)
    answer = json.dumps({"Jobs": {"7.server": job}}, indent=4).replace('"X"', "005")
    assert answered(tmp_path, "qstat", answer, PBS) == (pytest.approx(left, abs=30), "")


@pytest.mark.parametrize(("program", "environ"), [("squeue", SLURM), ("qstat", PBS)])
@pytest.mark.parametrize(
    ("body", "said"),
    [
        (None, "can't be run"),
        ("echo cannot connect >&2; exit 1", "failed (cannot connect)"),
        ("echo nonsense", "didn't print it"),
        ("exec /bin/sleep 60", "gave no answer"),
    ],
)
@pytest.mark.processes
def test_a_scheduler_command_that_fails_is_only_a_warning(
    tmp_path, monkeypatch, program, environ, body, said
):
    if body:
        write_program(tmp_path / program, body)
    if said == "gave no answer":
        monkeypatch.setattr(walltime, "_PATIENCE_S", 0.1)
    left, warning = time_left({**environ, "PATH": str(tmp_path)})
    assert left is None and f"{program} {said}" in warning and "--walltime" in warning


def test_the_manuals_profile_is_valid_and_every_key_is_described(tmp_path):
    manual = (ROOT / "docs/how-to/clusters.md").read_text()
    (tmp_path / "lab.json").write_text(manual.partition("```jsonc\n")[2].partition("```")[0])
    site = find_site(str(tmp_path / "lab.json"), {}, "")
    assert (site.scheduler, site.devices) == ("slurm", 8)
    reference = (ROOT / "docs/reference/sites.md").read_text()
    assert [key for key in vars(site) if f"`{key}`" not in reference] == []
