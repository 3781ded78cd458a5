"""Translates the ROM's machine code into code that this computer runs directly.

The Atari's processor is a 6502. `decode` reads one of its instructions, and `translated` rewrites
a whole routine in the language of LLVM, the compiler behind numba.

Only code that can be reached from the routine's entry is translated. A subroutine is translated
once for each caller, so no stack is needed. Pong's game logic never uses decimal mode, interrupts,
pushes and pulls, or indirect loads and stores, so those are left out. If the program comes to
anything that was not translated, the routine returns false: nothing is guessed.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from pong_pg.fast import compiler

# The ways in which an instruction can name its operand: as a value (#), as an address in the first
# 256 bytes (zp, for zero page), or as any address (abs), perhaps plus the register x or y.
_MODES = ("#", "zp", "zp,x", "zp,y", "abs", "abs,x", "abs,y")
# An instruction's first byte, its opcode, in each of the modes above.
_ADDRESSED = {
    "ORA": "09 05 15 -- 0D 1D 19",
    "AND": "29 25 35 -- 2D 3D 39",
    "EOR": "49 45 55 -- 4D 5D 59",
    "ADC": "69 65 75 -- 6D 7D 79",
    "STA": "-- 85 95 -- 8D 9D 99",
    "LDA": "A9 A5 B5 -- AD BD B9",
    "CMP": "C9 C5 D5 -- CD DD D9",
    "SBC": "E9 E5 F5 -- ED FD F9",
    "LDX": "A2 A6 -- B6 AE -- BE",
    "LDY": "A0 A4 B4 -- AC BC --",
    "STX": "-- 86 -- 96 8E -- --",
    "STY": "-- 84 94 -- 8C -- --",
    "CPX": "E0 E4 -- -- EC -- --",
    "CPY": "C0 C4 -- -- CC -- --",
    "INC": "-- E6 F6 -- EE FE --",
    "DEC": "-- C6 D6 -- CE DE --",
    "BIT": "-- 24 -- -- 2C -- --",
    "JMP": "-- -- -- -- 4C -- --",
    "JSR": "-- -- -- -- 20 -- --",
    "JMP_INDIRECT": "-- -- -- -- 6C -- --",
}
# These instructions have no operand.
_IMPLIED = {
    0x0A: "ASL", 0x4A: "LSR", 0x6A: "ROR", 0x18: "CLC", 0x38: "SEC", 0x60: "RTS",
    0xAA: "TAX", 0x8A: "TXA", 0xA8: "TAY", 0x98: "TYA",
    0xE8: "INX", 0xCA: "DEX", 0xC8: "INY", 0x88: "DEY",
}  # fmt: skip
_BRANCH_NAMES = ("BPL", "BMI", "BVC", "BVS", "BCC", "BCS", "BNE", "BEQ")

_OPCODES = (
    {code: (name, "implied") for code, name in _IMPLIED.items()}
    | {0x10 + 0x20 * i: (name, "relative") for i, name in enumerate(_BRANCH_NAMES)}
    | {
        int(code, 16): (name, mode)
        for name, codes in _ADDRESSED.items()
        for code, mode in zip(codes.split(), _MODES, strict=True)
        if code != "--"
    }
)

PAGE = 0x100
MAX_CALL_DEPTH = 8
BYTE = ir.IntType(8)
WORD = ir.IntType(32)
FLAG = ir.IntType(1)
# A branch's flag, and the value of it on which the branch is taken.
_BRANCHES = {
    "BPL": ("negative", 0), "BMI": ("negative", 1), "BVC": ("overflow", 0), "BVS": ("overflow", 1),
    "BCC": ("carry", 0), "BCS": ("carry", 1), "BNE": ("zero", 0), "BEQ": ("zero", 1),
}  # fmt: skip
Place = tuple[int, tuple[int, ...]]
"""An instruction's address, and the return addresses of the calls that it is inside."""


class Instruction(NamedTuple):
    name: str
    mode: str = "implied"
    operand: int = 0
    """A value, an address, or a branch's target."""
    then: int = 0
    """The address of the instruction that follows."""


def decode(code: bytes, origin: int, address: int) -> Instruction:
    """Returns the instruction at `address`, in code that starts at `origin`."""
    offset = address - origin
    if not 0 <= offset < len(code) or code[offset] not in _OPCODES:
        return Instruction("UNSUPPORTED")
    name, mode = _OPCODES[code[offset]]
    if mode == "implied":
        length = 1
    elif mode.startswith("abs"):
        length = 3
    else:
        length = 2
    then = address + length
    operand = code[offset + 1 : offset + length]
    if mode == "relative":  # A branch gives its target as a distance from the next instruction.
        return Instruction(name, mode, then + int.from_bytes(operand, "little", signed=True), then)
    return Instruction(name, mode, int.from_bytes(operand, "little"), then)


class Program(NamedTuple):
    """A ROM whose first byte is at the address `origin`, and what is needed to translate it."""

    rom: bytes
    origin: int
    patches: Mapping[int, Instruction]
    """These replace the ROM's instructions. One named STOP makes the routine return true."""
    indirect_targets: tuple[int, ...] = ()
    """The addresses to which an indirect jump may lead."""
    ports: Mapping[int, int | None] = {}
    """The value that each hardware address reads as. None stands for the `port` argument."""


def translated(program: Callable[[], Program], entry: int) -> Any:
    """Returns `run(page_zero, port)`, for kernels to call. It is true if it reached a STOP."""

    @compiler.instruction(types.boolean(types.uint8[::1], types.int32))
    def run(builder: Any, page_zero: Any, port: Any) -> Any:
        signature = ir.FunctionType(FLAG, [BYTE.as_pointer(), WORD])
        name = builder.module.get_unique_name(f"rom_{entry:x}")
        function = ir.Function(builder.module, signature, name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        _Translation(program(), function).translate_from(entry)
        return builder.call(function, [page_zero.data, port])

    return run


class _Translation:
    """Writes one routine into an LLVM function, with a label for each instruction.

    The 6502's registers and flags become variables, which are read and written as `self["A"]`.
    """

    def __init__(self, program: Program, function: Any) -> None:
        self.program = program
        self.function = function
        self.page_zero, self.port = function.args
        self.emit = ir.IRBuilder(function.append_basic_block())
        names = ("A", "X", "Y", "carry", "zero", "negative", "overflow")
        self.variables = {name: self.emit.alloca(WORD) for name in names}
        for name in names:
            self[name] = WORD(0)
        rom = ir.ArrayType(BYTE, len(program.rom))(bytearray(program.rom))
        self.rom = ir.GlobalVariable(function.module, rom.type, f"{function.name}_bytes")
        self.rom.initializer = rom
        self.rom.global_constant = True
        self.rom.linkage = "internal"
        self.failure = function.append_basic_block()
        ir.IRBuilder(self.failure).ret(FLAG(0))
        self.labels: dict[Place, Any] = {}
        self.waiting: list[Place] = []

    def __getitem__(self, name: str) -> Any:
        return self.emit.load(self.variables[name])

    def __setitem__(self, name: str, value: Any) -> None:
        self.emit.store(value, self.variables[name])

    def translate_from(self, entry: int) -> None:
        rom, origin, patches, *_ = self.program
        self.emit.branch(self.label(entry, ()))
        while self.waiting:
            address, calls = self.waiting.pop()
            self.emit.position_at_end(self.labels[address, calls])
            self.translate(patches.get(address) or decode(rom, origin, address), calls)

    def label(self, address: int, calls: tuple[int, ...]) -> Any:
        """Returns the label of an instruction. A new one waits for its turn to be translated."""
        if (address, calls) not in self.labels:
            self.labels[address, calls] = self.function.append_basic_block()
            self.waiting.append((address, calls))
        return self.labels[address, calls]

    def translate(self, instruction: Instruction, calls: tuple[int, ...]) -> None:
        """Translates one instruction, and the jump to whichever comes next."""
        emit = self.emit
        name, mode, operand, then = instruction
        if name == "STOP":
            emit.ret(FLAG(1))
        elif name in _BRANCHES:
            flag, wanted = _BRANCHES[name]
            taken = emit.icmp_unsigned("==", self[flag], WORD(wanted))
            emit.cbranch(taken, self.label(operand, calls), self.label(then, calls))
        elif name == "JMP":
            emit.branch(self.label(operand, calls))
        elif name == "JSR" and len(calls) < MAX_CALL_DEPTH:
            emit.branch(self.label(operand, (*calls, then)))
        elif name == "RTS" and calls:
            emit.branch(self.label(calls[-1], calls[:-1]))
        elif name == "JMP_INDIRECT" and operand + 1 < PAGE:
            low, high = (self.read("zp", operand + i) for i in range(2))
            jump = emit.switch(emit.or_(low, emit.shl(high, WORD(8))), self.failure)
            for target in self.program.indirect_targets:
                jump.add_case(WORD(target), self.label(target, calls))
        else:
            try:
                self.compute(name, mode, operand)
                emit.branch(self.label(then, calls))
            except NotImplementedError:
                emit.branch(self.failure)

    def compute(self, name: str, mode: str, operand: int) -> None:
        """Translates an instruction that does not jump."""
        emit = self.emit
        register = name[-1]
        match name:
            case "LDA" | "LDX" | "LDY":
                self[register] = self.result(self.read(mode, operand))
            case "STA" | "STX" | "STY":
                self.write(mode, operand, self[register])
            case "TAX" | "TXA" | "TAY" | "TYA":
                self[register] = self.result(self[name[1]])
            case "ORA" | "AND" | "EOR":
                combine = {"ORA": emit.or_, "AND": emit.and_, "EOR": emit.xor}[name]
                self["A"] = self.result(combine(self["A"], self.read(mode, operand)))
            case "BIT":
                value = self.read(mode, operand)
                self.result(emit.and_(self["A"], value))
                self["negative"] = self.bit(value, 7)
                self["overflow"] = self.bit(value, 6)
            case "ADC" | "SBC":
                a = self["A"]
                value = self.read(mode, operand)
                if name == "SBC":  # Subtracting is adding the value with its bits flipped.
                    value = emit.xor(value, WORD(0xFF))
                total = self.add(a, value, self["carry"])
                self["A"] = total
                changed = emit.and_(emit.xor(a, total), emit.xor(value, total))
                self["overflow"] = self.bit(changed, 7)
            case "CMP" | "CPX" | "CPY":
                complement = emit.xor(self.read(mode, operand), WORD(0xFF))
                self.add(self["A" if name == "CMP" else register], complement, WORD(1))
            case "INC" | "DEC":
                value = emit.add(self.read(mode, operand), WORD(1 if name == "INC" else -1))
                self.write(mode, operand, self.result(value))
            case "INX" | "INY" | "DEX" | "DEY":
                step = WORD(1 if name.startswith("IN") else -1)
                self[register] = self.result(emit.add(self[register], step))
            case "ASL":
                self["A"] = self.add(self["A"], self["A"], WORD(0))
            case "LSR" | "ROR":
                top = emit.shl(self["carry"], WORD(8)) if name == "ROR" else WORD(0)
                self["carry"] = self.bit(self["A"], 0)
                self["A"] = self.result(emit.lshr(emit.or_(top, self["A"]), WORD(1)))
            case "CLC" | "SEC":
                self["carry"] = WORD(int(name == "SEC"))
            case _:
                raise NotImplementedError

    def bit(self, value: Any, place: int) -> Any:
        return self.emit.and_(self.emit.lshr(value, WORD(place)), WORD(1))

    def result(self, value: Any) -> Any:
        """Returns a value's low byte, and sets the zero and negative flags from it."""
        byte = self.emit.and_(value, WORD(0xFF))
        self["zero"] = self.emit.zext(self.emit.icmp_unsigned("==", byte, WORD(0)), WORD)
        self["negative"] = self.bit(byte, 7)
        return byte

    def add(self, a: Any, b: Any, carry: Any) -> Any:
        total = self.emit.add(self.emit.add(a, b), carry)
        self["carry"] = self.bit(total, 8)
        return self.result(total)

    def read(self, mode: str, operand: int) -> Any:
        if mode == "#":
            return WORD(operand)
        if mode == "abs" and operand in self.program.ports:
            value = self.program.ports[operand]
            return self.port if value is None else WORD(value)
        offset = operand - self.program.origin
        reach = PAGE if "," in mode else 1  # Adding a register can go up to 255 bytes further.
        if 0 <= offset <= len(self.program.rom) - reach:
            byte = self.emit.gep(self.rom, [WORD(0), self.indexed(mode, offset)])
        else:
            byte = self.in_page_zero(mode, operand)
        return self.emit.zext(self.emit.load(byte), WORD)

    def write(self, mode: str, operand: int, value: Any) -> None:
        if mode != "abs" or operand not in self.program.ports:  # A port ignores any write.
            self.emit.store(self.emit.trunc(value, BYTE), self.in_page_zero(mode, operand))

    def indexed(self, mode: str, base: int) -> Any:
        return self.emit.add(WORD(base), self[mode[-1].upper()]) if "," in mode else WORD(base)

    def in_page_zero(self, mode: str, operand: int) -> Any:
        address = self.indexed(mode, operand)
        if mode.startswith("abs"):  # Unlike zp, this mode does not wrap around after 255.
            inside = self.function.append_basic_block()
            fits = self.emit.icmp_unsigned("<", address, WORD(PAGE))
            self.emit.cbranch(fits, inside, self.failure)
            self.emit.position_at_end(inside)
        return self.emit.gep(self.page_zero, [self.emit.and_(address, WORD(PAGE - 1))])
