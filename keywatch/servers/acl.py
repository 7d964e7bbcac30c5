"""The least that an account needs, as `ACL SETUSER` lines. Tests run under exactly these."""

from keywatch.servers.capabilities import Capabilities

SCANNING = (
    "ping select time info readonly cluster|nodes config|get dbsize scan type pttl memory|usage "
    "object|encoding strlen hlen llen scard zcard xlen arcount hpexpiretime client|no-touch client|id"
)
# The slow log and the server audit.
DIAGNOSING = "slowlog|get command|info client|list xinfo|groups xinfo|consumers xpending"
# These read values, so they are an addition that an operator may leave out.
INSPECTING = "getrange hscan hstrlen sscan zscan lrange xrange"
REMEDIATING = ""

# ACL SETUSER rejects a line that names a command which the server does not have.
_ONLY_IF_PRESENT = {
    "arcount": "ARCOUNT",
    "client|no-touch": "CLIENT NO-TOUCH",
    "client|id": "CLIENT ID",
    "client|list": "CLIENT ID",
    "command|info": "COMMAND INFO",
    "config|get": "CONFIG GET",
    "config|set": "CONFIG GET",
    "hpexpiretime": "HPEXPIRETIME",
    "memory|usage": "MEMORY USAGE",
    "object|encoding": "OBJECT ENCODING",
    "slowlog|get": "SLOWLOG GET",
}


def scanning_line(capabilities: Capabilities, password: str = "PASSWORD") -> str:
    return _line("keywatch-scan", password, f"{SCANNING} {DIAGNOSING}", capabilities)


def inspecting_line() -> str:
    return "ACL SETUSER keywatch-scan " + " ".join(f"+{name}" for name in INSPECTING.split())


def remediation_line(capabilities: Capabilities, password: str = "PASSWORD") -> str:
    return _line("keywatch-fix", password, f"{SCANNING} {REMEDIATING}", capabilities)


def _line(user: str, password: str, commands: str, capabilities: Capabilities) -> str:
    present = [name for name in commands.split() if capabilities.get(_ONLY_IF_PRESENT.get(name, "")) != "missing"]
    return f"ACL SETUSER {user} reset on >{password} ~* " + " ".join(f"+{name}" for name in dict.fromkeys(present))
