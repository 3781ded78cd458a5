"""6502 machine code to the fixed-size instructions that `cpu.run` executes."""

import numpy as np

from pong_pg.envs.engine.cpu import ADDRESS_MASK, INSTRUCTION, MEMORY_SIZE, Op

_MODES = ("#", "zp", "zp,x", "zp,y", "abs", "abs,x", "abs,y")
# An instruction's opcode in each of the modes above.
_ADDRESSED = {
    Op.ORA: "09 05 15 -- 0D 1D 19",
    Op.AND: "29 25 35 -- 2D 3D 39",
    Op.EOR: "49 45 55 -- 4D 5D 59",
    Op.ADC: "69 65 75 -- 6D 7D 79",
    Op.STA: "-- 85 95 -- 8D 9D 99",
    Op.LDA: "A9 A5 B5 -- AD BD B9",
    Op.CMP: "C9 C5 D5 -- CD DD D9",
    Op.SBC: "E9 E5 F5 -- ED FD F9",
    Op.LDX: "A2 A6 -- B6 AE -- BE",
    Op.LDY: "A0 A4 B4 -- AC BC --",
    Op.STX: "-- 86 -- 96 8E -- --",
    Op.STY: "-- 84 94 -- 8C -- --",
    Op.CPX: "E0 E4 -- -- EC -- --",
    Op.CPY: "C0 C4 -- -- CC -- --",
    Op.INC: "-- E6 F6 -- EE FE --",
    Op.DEC: "-- C6 D6 -- CE DE --",
    Op.BIT: "-- 24 -- -- 2C -- --",
    Op.JMP: "-- -- -- -- 4C -- --",
    Op.JSR: "-- -- -- -- 20 -- --",
    Op.JMP_INDIRECT: "-- -- -- -- 6C -- --",
}
_IMPLIED = {
    0x0A: Op.ASL, 0x4A: Op.LSR, 0x6A: Op.ROR, 0x18: Op.CLC, 0x38: Op.SEC, 0x60: Op.RTS,
    0xAA: Op.TAX, 0x8A: Op.TXA, 0xA8: Op.TAY, 0x98: Op.TYA,
    0xE8: Op.INX, 0xCA: Op.DEX, 0xC8: Op.INY, 0x88: Op.DEY,
}  # fmt: skip
_BRANCHES = (Op.BPL, Op.BMI, Op.BVC, Op.BVS, Op.BCC, Op.BCS, Op.BNE, Op.BEQ)

_OPCODES = (
    {code: (op, "implied") for code, op in _IMPLIED.items()}
    | {0x10 + 0x20 * i: (op, "relative") for i, op in enumerate(_BRANCHES)}
    | {
        int(code, 16): (op, mode)
        for op, codes in _ADDRESSED.items()
        for code, mode in zip(codes.split(), _MODES, strict=True)
        if code != "--"
    }
)


def instruction(op: Op, mode: str = "implied", base: int = 0, then: int = 0) -> tuple[int, ...]:
    """One row of a program; `then` is the address of the instruction that follows."""
    x_mask, y_mask = 0xFF * mode.endswith(",x"), 0xFF * mode.endswith(",y")
    wrap = 0xFF if mode.startswith("zp") else ADDRESS_MASK
    return op, x_mask, y_mask, base & ADDRESS_MASK, wrap, then & ADDRESS_MASK


def decode(code: bytes, origin: int) -> np.ndarray:
    """A program with a row for every address, as if an instruction began at each byte."""
    program = np.zeros(MEMORY_SIZE, INSTRUCTION)
    for offset, opcode in enumerate(code):
        if opcode not in _OPCODES:
            continue
        op, mode = _OPCODES[opcode]
        address = origin + offset
        length = 1 if mode == "implied" else 3 if mode.startswith("abs") else 2
        operand = code[offset + 1 : offset + length]
        base = int.from_bytes(operand, "little", signed=mode == "relative")
        if mode == "#":
            base = address + 1
        elif mode == "relative":
            base += address + length
        program[address & ADDRESS_MASK] = instruction(op, mode, base, address + length)
    return program
