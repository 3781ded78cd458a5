"""A 6502 interpreter over flat memory, for programs decoded ahead of time.

It leaves out what the game logic never uses: decimal mode, interrupts, the indirect addressing
modes of loads and stores, and cycle counts.
"""

from enum import IntEnum, auto

import numpy as np

from pong_pg.support.compiled import helper, wide

MEMORY_SIZE = 0x2000  # the console wires up 13 address lines
ADDRESS_MASK = MEMORY_SIZE - 1


class Op(IntEnum):
    UNSUPPORTED = 0
    STOP = auto()
    LDA, LDX, LDY, STA, STX, STY = auto(), auto(), auto(), auto(), auto(), auto()
    ORA, AND, EOR, BIT, ADC, SBC = auto(), auto(), auto(), auto(), auto(), auto()
    CMP, CPX, CPY, INC, DEC = auto(), auto(), auto(), auto(), auto()
    ASL, LSR, ROR, CLC, SEC = auto(), auto(), auto(), auto(), auto()
    TAX, TXA, TAY, TYA = auto(), auto(), auto(), auto()
    INX, DEX, INY, DEY = auto(), auto(), auto(), auto()
    BPL, BMI, BVC, BVS = auto(), auto(), auto(), auto()
    BCC, BCS, BNE, BEQ = auto(), auto(), auto(), auto()
    JMP, JMP_INDIRECT, JSR, RTS = auto(), auto(), auto(), auto()


# Every addressing mode is (base + (X & x_mask) + (Y & y_mask)) & wrap, which needs no branch.
INSTRUCTION = np.dtype(
    [("op", "u1"), ("x_mask", "u1"), ("y_mask", "u1"), ("base", "u2"), ("wrap", "u2"),
     ("next", "u2")],
    align=True,
)  # fmt: skip


@helper
def run(program: np.ndarray, memory: np.ndarray, start: int) -> bool:
    """Run from `start`, with cleared registers and an empty stack. True if it reached a STOP."""
    pc = start
    a = x = y = carry = 0
    stack = 0xFF
    # Most instructions set N and Z from one result. Keep that result, and test it when asked:
    # Z is "its low byte is 0" and N is bit 7 or bit 8 (which lets BIT set the two apart).
    result = 1
    overflow = 0
    while True:
        instruction = program[pc & ADDRESS_MASK]
        op = instruction.op
        index = (x & instruction.x_mask) + (y & instruction.y_mask)
        address = (instruction.base + index) & instruction.wrap
        value = wide(memory[address])
        pc = wide(instruction.next)
        if op == Op.LDA:
            a = result = value
        elif op == Op.LDX:
            x = result = value
        elif op == Op.LDY:
            y = result = value
        elif op == Op.STA:
            memory[address] = a
        elif op == Op.STX:
            memory[address] = x
        elif op == Op.STY:
            memory[address] = y
        elif op == Op.ORA:
            a = result = a | value
        elif op == Op.AND:
            a = result = a & value
        elif op == Op.EOR:
            a = result = a ^ value
        elif op == Op.BIT:
            result = (a & value) | (value & 0x80) << 1
            overflow = value & 0x40
        elif op == Op.ADC:
            a, carry, overflow = _add(a, value, carry)
            result = a
        elif op == Op.SBC:
            a, carry, overflow = _add(a, value ^ 0xFF, carry)
            result = a
        elif op == Op.CMP:
            result, carry, _ = _add(a, value ^ 0xFF, 1)
        elif op == Op.CPX:
            result, carry, _ = _add(x, value ^ 0xFF, 1)
        elif op == Op.CPY:
            result, carry, _ = _add(y, value ^ 0xFF, 1)
        elif op == Op.INC:
            memory[address] = result = (value + 1) & 0xFF
        elif op == Op.DEC:
            memory[address] = result = (value - 1) & 0xFF
        elif op == Op.ASL:
            carry, a = a >> 7, (a << 1) & 0xFF
            result = a
        elif op == Op.LSR:
            carry, a = a & 1, a >> 1
            result = a
        elif op == Op.ROR:
            carry, a = a & 1, a >> 1 | carry << 7
            result = a
        elif op == Op.CLC:
            carry = 0
        elif op == Op.SEC:
            carry = 1
        elif op == Op.TAX:
            x = result = a
        elif op == Op.TXA:
            a = result = x
        elif op == Op.TAY:
            y = result = a
        elif op == Op.TYA:
            a = result = y
        elif op == Op.INX:
            x = result = (x + 1) & 0xFF
        elif op == Op.DEX:
            x = result = (x - 1) & 0xFF
        elif op == Op.INY:
            y = result = (y + 1) & 0xFF
        elif op == Op.DEY:
            y = result = (y - 1) & 0xFF
        elif op == Op.BPL:
            pc = pc if result & 0x180 else address
        elif op == Op.BMI:
            pc = address if result & 0x180 else pc
        elif op == Op.BVC:
            pc = pc if overflow else address
        elif op == Op.BVS:
            pc = address if overflow else pc
        elif op == Op.BCC:
            pc = pc if carry else address
        elif op == Op.BCS:
            pc = address if carry else pc
        elif op == Op.BNE:
            pc = address if result & 0xFF else pc
        elif op == Op.BEQ:
            pc = pc if result & 0xFF else address
        elif op == Op.JMP:
            pc = address
        elif op == Op.JMP_INDIRECT:
            pc = value | wide(memory[address + 1]) << 8
        elif op == Op.JSR:
            memory[stack], memory[stack - 1] = (pc - 1) >> 8, (pc - 1) & 0xFF
            stack -= 2
            pc = address
        elif op == Op.RTS:
            stack += 2
            pc = (wide(memory[stack]) << 8 | wide(memory[stack - 1])) + 1
        else:
            return op == Op.STOP


@helper
def _add(a: int, value: int, carry: int) -> tuple[int, int, int]:
    """The sum's byte, carry and signed overflow."""
    total = a + value + carry
    return total & 0xFF, total >> 8, (a ^ total) & (value ^ total) & 0x80
