//! Keeps the tables in `spec/` and `docs/targets.md` true to the code.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::immediates::select;
use crate::machine::FIGURES;
use crate::*;

fn table(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rule = "|---".repeat(header.split('|').count());
    rows.into_iter().fold(format!("| {header} |\n{rule}|\n"), |table, row| format!("{table}| {row} |\n"))
}

fn kind_name(kind: OperandKind) -> String {
    match kind {
        OperandKind::Register(class) => class.prefix().to_string(),
        OperandKind::ScalarOrImmediate => "sy".to_owned(),
        OperandKind::VectorOrImmediate => "vy".to_owned(),
        OperandKind::Immediate => "imm".to_owned(),
        OperandKind::Short => "short".to_owned(),
        OperandKind::Below(bound) => format!("0..{}", bound - 1),
    }
}

fn instruction_row(opcode: Opcode) -> String {
    let result = opcode.result_class().map_or(String::new(), |class| format!("{} = ", class.prefix()));
    let unit = opcode.numbered_unit().map_or(String::new(), |unit| format!(".{}N", unit.name()));
    let operands: Vec<String> = opcode.operand_kinds().iter().copied().map(kind_name).collect();
    let form = format!("{result}{}{unit} {}", opcode.mnemonic(), operands.join(", "));
    let latency = opcode.latency(&Target::default());
    format!("{:#04x} | `{}` | {latency} | {}", opcode.code(), form.trim_end(), opcode.meaning().replace('*', "\\*"))
}

fn instructions() -> String {
    let section = |slot: Slot| {
        let rows = Opcode::ALL.iter().copied().filter(|opcode| opcode.slot() == slot).map(instruction_row);
        format!("## The {slot} slot\n\n{}", table("Code | Form | Latency | Meaning", rows))
    };
    Slot::ALL.map(section).join("\n")
}

fn slots() -> String {
    let immediates = (0..IMMEDIATE_FIELDS).map(|n| format!("{}-{} | immediate I{n} | 16 | ", 16 * n, 16 * n + 15));
    let slots = Target::default().shape().fields().map(|field| {
        let last = field.first_bit + field.bits - 1;
        format!("{}-{last} | {} | {} | {}", field.first_bit, field.slot, field.bits, field.opcode_bits)
    });
    table("Bits | Slot | Width | Width of its code", immediates.chain(slots))
}

fn operands() -> String {
    let mut seen = HashSet::new();
    let kinds = Opcode::ALL.iter().flat_map(|opcode| opcode.operand_kinds()).filter(|&kind| seen.insert(kind));
    let row = |&kind: &OperandKind| {
        let [narrow, wide] = [Target::default().shape(), BundleShape::WIDEST].map(|shape| shape.operand_bits(kind));
        format!("`{}` | {narrow} | {wide}", kind_name(kind))
    };
    table("Operand | Bits with 32 vregs | With 64", kinds.map(row))
}

fn widths() -> String {
    let row = |target: Target| {
        let shape = target.shape();
        let slots = Slot::ALL.map(|slot| shape.slots(slot).to_string()).join(" | ");
        format!("{} | {slots} | {} | {} | {}", target.name, target.vregs, shape.bits(), shape.bytes())
    };
    let slots = Slot::ALL.map(Slot::name).join(" | ");
    table(&format!("Target | {slots} | Vregs | Bits | Bytes"), Target::builtins().into_iter().map(row))
}

/// Gives each field a mark, and shows where the marks land in each selector's value.
fn selectors() -> String {
    let marks: [u16; IMMEDIATE_FIELDS] = std::array::from_fn(|field| 0xa000 + field as u16);
    let half =
        |bits: u16| marks.iter().position(|&mark| mark == bits).map_or(format!("{bits:#06x}"), |n| format!("I{n}"));
    let row = |selector| {
        let value = select(&marks, OperandKind::Immediate, selector);
        format!("{selector} | {} | {}", half((value >> 16) as u16), half(value as u16))
    };
    table("Selector | High half | Low half", (0..32).map(row))
}

fn example() -> String {
    let program = assemble("{ s4 = sadd s4, 300 ;; v3 = vld [s4 + 300] ;; v9 = vpop.mxu1 ;; wait.dma f2, 1 }").unwrap();
    let mut bytes = Vec::new();
    program.code[0].encode(program.target.shape(), &mut bytes);
    format!("```text\n{}\n{}\n```\n", program.code[0], hex::encode(bytes))
}

fn figures() -> String {
    let targets = Target::builtins();
    let columns = |cell: &dyn Fn(&Target) -> String| targets.iter().map(cell).collect::<Vec<_>>().join(" | ");
    let rows = FIGURES.iter().map(|figure| {
        let values = columns(&|target| (figure.get)(target).to_string());
        let (name, least, most, origin, meaning) =
            (figure.name, figure.least, figure.most, figure.origin, figure.meaning);
        format!("`{name}` | {values} | {least} to {most} | {origin:?} | {meaning}")
    });
    table(&format!("Figure | {} | Limits | Origin | Meaning", columns(&|target| target.name.clone())), rows)
}

fn page(name: &str) -> (PathBuf, String) {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(name);
    let text = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    (path, text)
}

fn check_page(name: &str, sections: &[(&str, String)]) {
    let (path, mut text) = page(name);
    for (section, contents) in sections {
        let opening = format!("<!-- generated: {section} -->\n");
        let start = text.find(&opening).expect("the page has this section") + opening.len();
        let end = start + text[start..].find("<!-- end -->").expect("the section ends");
        text.replace_range(start..end, &format!("\n{contents}\n"));
    }
    expect_test::expect_file![path].assert_eq(&text);
}

#[test]
fn tables_are_true_to_the_code() {
    check_page("spec/instructions.md", &[("instructions", instructions())]);
    let encoding = [
        ("widths", widths()),
        ("slots", slots()),
        ("operands", operands()),
        ("selectors", selectors()),
        ("example", example()),
    ];
    check_page("spec/encoding.md", &encoding);
    check_page("docs/targets.md", &[("figures", figures())]);
}

#[test]
fn examples_work() {
    let example = |name, fence| page(name).1.split(fence).nth(1).unwrap().split("```").next().unwrap().to_owned();
    assert_eq!(verify(&assemble(&example("spec/assembly.md", "```tpus")).unwrap()).unwrap().reachable_bundles, 10);
    assert_eq!(Target::from_toml(&example("docs/targets.md", "```toml")).unwrap().vmem_mib, 4);
}

#[test]
fn every_instruction_has_a_code_of_its_own_and_fits_its_slot() {
    let mut codes = HashSet::new();
    for &opcode in Opcode::ALL {
        assert!(opcode.code() != 0 && codes.insert((opcode.slot(), opcode.code())), "{opcode:?} has a code of its own");
        for shape in [Target::default().shape(), BundleShape::WIDEST] {
            let kinds = opcode.operand_kinds().iter().copied().chain(opcode.result_class().map(OperandKind::Register));
            let unit_bits = opcode.numbered_unit().map_or(0, |_| MAX_UNITS.ilog2());
            let bits = kinds.map(|kind| shape.operand_bits(kind)).sum::<u32>() + unit_bits;
            let field = shape.fields().find(|field| field.slot == opcode.slot()).unwrap();
            assert_eq!(u32::from(opcode.code()) >> field.opcode_bits, 0, "{opcode:?}");
            assert!(field.opcode_bits + bits <= field.bits, "{opcode:?}");
        }
    }
}
