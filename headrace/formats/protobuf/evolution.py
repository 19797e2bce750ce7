"""Decides whether a later version of a message can stand in for an earlier one."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

_WIDER = {
    Field.TYPE_INT32: Field.TYPE_INT64,
    Field.TYPE_UINT32: Field.TYPE_UINT64,
    Field.TYPE_SINT32: Field.TYPE_SINT64,
}


def keeps_meaning(old: Any, new: Any) -> bool:
    """Whether each field and enum value that both versions have means the same in both, at any depth.

    A field that `new` lacks does no harm, because a payload that has it is refused.
    """
    pending, seen = [(old, new)], {(old.full_name, new.full_name)}
    while pending:
        before, after = pending.pop()
        for field in before.fields:
            if (other := after.fields_by_number.get(field.number)) is None:
                continue
            if not _is_same(field, other):
                return False
            if field.message_type:
                names = field.message_type.full_name, other.message_type.full_name
                if names not in seen:
                    seen.add(names)
                    pending.append((field.message_type, other.message_type))
    return True


def _is_same(old: Any, new: Any) -> bool:
    if (old.name, old.is_repeated) != (new.name, new.is_repeated):
        return False
    if new.type not in (old.type, _WIDER.get(old.type)):
        return False
    if old.message_type:
        return bool(old.message_type.full_name == new.message_type.full_name)
    if old.enum_type:
        before, after = old.enum_type.values_by_number, new.enum_type.values_by_number
        return all(before[number].name == after[number].name for number in before if number in after)
    return True
