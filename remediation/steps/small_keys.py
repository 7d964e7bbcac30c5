"""Delete and restore small keys by the thousand.

A small key needs no tombstone. It is read whole and stored, and a second script deletes it only if it still has the
value that was stored. Any other key stays WAITING, for safe delete to take on its own.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from keywatch.servers.connection import Command
from remediation.steps import lua, rounds
from remediation.steps.backup import PART_BYTES
from remediation.steps.criteria import Criteria
from remediation.steps.halts import Failure
from remediation.steps.link import Node, script
from remediation.steps.outcomes import Outcome
from remediation.steps.packing import Packed
from remediation.steps.pages import Indexes, as_outcomes
from remediation.steps.restore import check_headroom
from remediation.steps.rounds import Round
from remediation.steps.run import BATCH_BYTES, Run

SMALL_BYTES = 16 * 1024
# How a value was read. These share a byte with the outcomes.
STRING, DUMP = 100, 101
FORM, EXPIRY = 1, 2

# No key of more than 1,024 elements fits in SMALL, unless its encoding is compact, and then it is sized exactly.
_VALUE = f"""
local SMALL, BATCH_BYTES, STRING, DUMP = {SMALL_BYTES}, {BATCH_BYTES}, {STRING}, {DUMP}
local type = type
local function is_small(key)
  local bytes = pcall('MEMORY', 'USAGE', key, 'SAMPLES', 1024)
  return type(bytes) == 'number' and bytes <= SMALL
end
local function value_of(key)
  local value = pcall('GETRANGE', key, '0', '{SMALL_BYTES}')
  if type(value) == 'string' then return #value <= SMALL and value, STRING end
  return LENGTH[type_of(key)] and is_small(key) and call('DUMP', key), DUMP
end
"""
_READ = lua.reading(f"""{_VALUE}
local criteria, codes, values, expiries, bytes = cjson.decode(ARGV[1]), {{}}, {{}}, {{}}, 0
local filtered, found, arguments, min_idle = next(criteria), 0, ARGV, criteria.min_idle
for i = 2, #arguments do
  local key, code = arguments[i], WAITING
  local ttl = call('PTTL', key)
  if ttl == -2 then
    code = GONE
  elseif filtered and not meets(key, criteria) then
    code = UNMATCHED
  -- Before 7.2 even a failed read resets the idle time, which safe delete has yet to check.
  elseif not min_idle or is_small(key) then
    local value, form = value_of(key)
    if value then
      found, code, bytes = found + 1, form, bytes + #value
      values[found] = value
      if ttl >= 0 then
        expiries[#expiries + 1] = found - 1
        expiries[#expiries + 1] = math.max(expiry_of(key), 1)
      end
    end
  end
  codes[i - 1] = code
  if bytes > BATCH_BYTES then break end
end
return {{string.char(unpack(codes)), values, expiries}}
""")
# Outside a cluster one command takes a group of keys, which is several times faster. A group is small enough to be
# still in the processor's cache when it is unlinked.
_GROUP = 128
_DELETE_UNCHANGED = lua.writing(f"""{_VALUE}
local criteria, together, forms, codes = cjson.decode(ARGV[1]), ARGV[2] == '1', ARGV[3], {{}}
local count, filtered, arguments, byte = #forms, next(criteria), ARGV, string.byte
for first = 1, count, {_GROUP} do
  local last, doomed, found = math.min(first + {_GROUP - 1}, count), {{}}, 0
  local strings = together and not filtered and call('MGET', unpack(arguments, 3 + first, 3 + last))
  for i = first, last do
    local key, stored, code = arguments[3 + i], arguments[3 + count + i], DONE
    if not (strings and strings[i - first + 1] == stored and byte(forms, i) == STRING) then
      if type_of(key) == 'none' then
        code = GONE
      elseif filtered and not meets(key, criteria) then
        code = UNMATCHED
      else
        local value, form = value_of(key)
        code = value == stored and form == byte(forms, i) and DONE or WAITING
      end
    end
    codes[i] = code
    if code == DONE and together then
      found = found + 1
      doomed[found] = key
    elseif code == DONE then
      call('UNLINK', key)
    end
  end
  if found > 0 then call('UNLINK', unpack(doomed)) end
end
return string.char(unpack(codes))
""")
_DELETE = lua.writing(f"""
local criteria, together, small_only, codes = cjson.decode(ARGV[1]), ARGV[2] == '1', ARGV[3] == '1', {{}}
local filtered = next(criteria)
local function delete(key)
  if filtered and type_of(key) ~= 'none' and not meets(key, criteria) then return UNMATCHED end
  if small_only and (call('MEMORY', 'USAGE', key) or 0) > {SMALL_BYTES} then return WAITING end
  return call('UNLINK', key) == 1 and DONE or GONE
end
for first = 4, #ARGV, {_GROUP} do
  local last = math.min(first + {_GROUP - 1}, #ARGV)
  if together and not filtered and not small_only and call('EXISTS', unpack(ARGV, first, last)) > last - first then
    call('UNLINK', unpack(ARGV, first, last))
    codes[#codes + 1] = string.rep(string.char(DONE), last - first + 1)
  else
    for i = first, last do codes[#codes + 1] = string.char(delete(ARGV[i])) end
  end
end
return table.concat(codes)
""")
_COMPARE = lua.writing(f"""{_VALUE}
local count, codes = #ARGV / 2, {{}}
for i = 1, count do
  local key = ARGV[i]
  codes[i] = type_of(key) == 'none' and DONE or value_of(key) == ARGV[count + i] and WAITING or REWRITTEN
end
return string.char(unpack(codes))
""")
# A key that holds the very value was restored by a script whose reply was lost.
_RESTORE = lua.writing(f"""{_VALUE}
local renamed, forms, time, codes = ARGV[1] == '1', ARGV[2], now(), {{}}
local count = #forms
for i = 1, count do
  local key, value, expiry = ARGV[2 + i], ARGV[2 + count + i], ARGV[2 + 2 * count + i]
  local has_run_out = expiry ~= '0' and tonumber(expiry) <= time
  if type_of(key) ~= 'none' then
    codes[i] = value_of(key) == value and RESTORED or NAME_TAKEN
  elseif has_run_out and not renamed then
    codes[i] = TOO_LATE
  else
    expiry = has_run_out and '0' or expiry
    if forms:byte(i) == DUMP then call('RESTORE', key, expiry, value, 'ABSTTL')
    elseif expiry == '0' then call('SET', key, value)
    else call('SET', key, value, 'PXAT', expiry) end
    codes[i] = RESTORED
  end
end
return string.char(unpack(codes))
""")


def delete(run: Run, *, with_backup: bool, small_only: bool) -> None:
    page = run.current_page
    for node, indexes in run.link.split(page.names, page.having(Outcome.WAITING)):
        if not with_backup:
            _delete_unread(run, node, indexes, small_only)
        while with_backup and len(indexes):
            stored, indexes = _read_round(run, node, indexes)
            if stored.values:
                _delete_round(run, node, stored)
        run.wait_for_replicas(node)


def reconcile(run: Run, *, with_backup: bool) -> None:
    """After a lost reply or a crash: a key that is missing was deleted, and one that differs is newer data."""
    page = run.current_page
    if with_backup:
        for node, sent in rounds.by_node(run, next(rounds.stored_rounds(run, Outcome.WAITING))):
            _compare(run, node, sent)
        return
    for node, indexes in run.link.split(page.names, page.having(Outcome.WAITING)):
        verdicts = as_outcomes(rounds.match(run, node, page.names_at(indexes), Criteria()))
        page.outcomes[indexes[verdicts == Outcome.GONE]] = Outcome.DONE


def restore(run: Run, names: list[bytes], *, renamed: bool) -> None:
    """`names` are those to restore under, by index in the page."""
    for whole in rounds.stored_rounds(run, Outcome.DONE):
        for node, stored in rounds.by_node(run, whole, names):
            _restore_round(run, node, stored, [names[index] for index in stored.indexes.tolist()], renamed)
            run.wait_for_replicas(node)


def _delete_unread(run: Run, node: Node, indexes: Indexes, small_only: bool) -> None:
    names = run.current_page.names_at(indexes)
    options = run.scope.filters.argument, int(not run.link.is_cluster), int(small_only)
    with rounds.sending(run):
        rounds.settle(run, node, indexes, _DELETE, lambda some: (*options, *names[some]), "Deleting.")


def _read_round(run: Run, node: Node, indexes: Indexes) -> tuple[Round, Indexes]:
    """Read and store about one part's worth. Also gives the keys that it did not get to."""
    page, batch = run.current_page, run.batch_for(_READ, rounds.MOST_KEYS)
    tables: list[NDArray[np.int64]] = []
    values: list[bytes] = []
    packed = bytearray()

    def absorb(seen: Indexes, codes: bytes, found: list[bytes], expiries: list[int]) -> None:
        forms = as_outcomes(codes)
        was_read = forms >= STRING
        page.outcomes[seen[~was_read]] = forms[~was_read]
        tables.append(np.column_stack([seen[was_read], forms[was_read], np.zeros(len(found), np.int64)]))
        tables[-1][expiries[::2], EXPIRY] = expiries[1::2]
        values.extend(found)
        packed.extend(Packed.of(found).data)

    try:
        while len(indexes) and len(packed) < PART_BYTES:
            run.wait_turn(node)
            asked = page.names_at(indexes[: batch.count])
            ((codes, *rest),) = run.read(node, script(_READ, [], run.scope.filters.argument, *asked))
            batch.record(len(codes), run.seconds)
            run.meanwhile, indexes = partial(absorb, indexes[: len(codes)], codes, *rest), indexes[len(codes) :]
    finally:
        run.catch_up()
    read = Round(np.concatenate(tables), values)
    if values:
        read.store(run, Packed(len(values), bytes(packed)))
    return read, indexes


def _delete_round(run: Run, node: Node, stored: Round) -> None:
    names, forms = run.current_page.names_at(stored.indexes), _forms(stored)
    # Where our own read has reset the idle time, the check just before it has to do.
    filters = run.scope.filters if node.reads_leave_no_trace else replace(run.scope.filters, min_idle=0)
    options = filters.argument, int(not run.link.is_cluster)

    def ask(some: slice) -> Command:
        return (*options, forms[some], *names[some], *stored.values[some])

    with rounds.sending(run):
        rounds.settle(run, node, stored.indexes, _DELETE_UNCHANGED, ask, "Backing up and deleting.")


def _compare(run: Run, node: Node, sent: Round) -> None:
    names = run.current_page.names_at(sent.indexes)

    def ask(some: slice) -> Command:
        return (*names[some], *sent.values[some])

    rounds.settle(run, node, sent.indexes, _COMPARE, ask, "Checking what was done before the interruption.")


def _restore_round(run: Run, node: Node, stored: Round, names: list[bytes], renamed: bool) -> None:
    forms, expiries = _forms(stored), stored.table[:, EXPIRY].tolist()
    if run.scope.is_protected and any(map(run.scope.is_protected, names)):
        raise Failure("The policy protects some of the names that these keys would get.")

    def ask(some: slice) -> Command:
        return (int(renamed), forms[some], *names[some], *stored.values[some], *expiries[some])

    # A value takes a few times more room in memory than in a DUMP, and each key has an overhead.
    check_headroom(node, 2 * sum(map(len, stored.values)) + sum(map(len, names)) + 64 * len(names))
    rounds.settle(run, node, stored.indexes, _RESTORE, ask, "Restoring.")


def _forms(stored: Round) -> bytes:
    return stored.table[:, FORM].astype(np.uint8).tobytes()
