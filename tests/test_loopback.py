"""`tune` and `ui` listen on loopback alone, and contact nothing. `test_on_ray` has `pretrain`."""

import re
import sys

import pytest

from contraray.environment import PRIVATE_DEFAULTS
from contraray.machine import cores
from support import TINY, as_flags, cli, needs_isolation

pytestmark = [pytest.mark.alone, needs_isolation]

# An address and a route that lead nowhere, so that a library which looks for them finds some.
DEAD_END = """
ip link set lo up
ip link add eth0 type veth peer name nowhere
ip address add 10.0.0.2/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.0.1
exec "$@"
"""

VISIT = """
import http.client, subprocess, sys, time
server = subprocess.Popen(sys.argv[1:])
while server.poll() is None:
    try:
        for page in ("/", "/ajax-api/2.0/mlflow/registered-models/search"):
            (browser := http.client.HTTPConnection("127.0.0.1", 5000)).request("GET", page)
            assert browser.getresponse().status == 200
        sys.exit()
    except ConnectionError:
        time.sleep(0.2)
sys.exit("it ended")
"""


def endpoints(tmp_path, *arguments, within=()):
    """Each call, port and address of a command and of all that it starts, on a user's defaults."""
    apart = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", DEAD_END, "-"]
    defaults = ["env", *(f"-u{name}" for name in (*PRIVATE_DEFAULTS, "PYTEST_CURRENT_TEST", "CI"))]
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmsg"]
    done = cli(*arguments, before=[*apart, *defaults, *within, *tracer, "-o", tmp_path / "trace"])
    assert done.returncode == 0, done.stderr
    call = r'(\w+)\(\d+, .*?port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    return set(re.findall(call, (tmp_path / "trace").read_text()))


def beyond_loopback(calls):
    near = re.compile(r"(::ffff:)?127\.0\.0\.1|::1")
    return {each for each in calls if not near.fullmatch(each[2]) or each[1] == "53"}


@pytest.mark.skipif(cores() < 2, reason="two workers need two cores")
def test_a_search_whose_trial_has_two_workers(digits_file, tmp_path):
    settings = TINY | {"train.max_steps": 2, "cluster.workers": 2, "cluster.device": "cpu"}
    flags = as_flags(settings | {"search.early_stopping": False, "search.trials": 1})
    calls = endpoints(tmp_path, "tune", digits_file, "--name", "traced-search", *flags)
    assert {"bind", "connect"} <= {call for call, _, _ in calls} and not beyond_loopback(calls)


def test_the_ui_as_it_serves_its_pages(tmp_path):
    calls = endpoints(tmp_path, "ui", within=[sys.executable, "-c", VISIT])
    assert ("bind", "5000", "127.0.0.1") in calls and not beyond_loopback(calls)
