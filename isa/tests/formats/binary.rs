use tpuc_isa::{BinaryError, Program, assemble};

use crate::{BINARY, LISTING};

/// The fixture, changed and given a right checksum again.
fn resealed(change: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut bytes = BINARY[..BINARY.len() - 4].to_vec();
    change(&mut bytes);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[test]
fn format_1_still_opens() {
    assert_eq!(Program::from_bytes(BINARY).unwrap(), assemble(LISTING).unwrap());
}

#[test]
fn every_cut_and_every_changed_byte_is_refused() {
    for length in 1..BINARY.len() {
        assert!(matches!(Program::from_bytes(&BINARY[..length]), Err(BinaryError::Cut { .. })), "cut to {length}");
        let mut changed = BINARY.to_vec();
        changed[length] ^= 0x10;
        assert!(Program::from_bytes(&changed).is_err(), "byte {length}");
    }
}

#[test]
fn refusals_say_why() {
    let message = |bytes: &[u8]| Program::from_bytes(bytes).unwrap_err().to_string();
    assert_eq!(message(b""), "not a tpuc binary");
    assert_eq!(message(b"HloModule m"), "not a tpuc binary");
    assert!(message(&resealed(|bytes| bytes[8] = 3)).contains("has format 3"));
    assert!(message(&[BINARY, b"\n"].concat()).contains("longer than its header says"));
    assert!(message(&[&BINARY[..5], &BINARY[6..]].concat()).contains("copied as text"));
    assert!(message(&resealed(|bytes| bytes[20..28].fill(0xff))).contains("runs past its end"));
    let last_bundle = BINARY.len() - 4 - 41;
    assert!(
        message(&resealed(|bytes| bytes[last_bundle + 12] = 0x7f))
            .contains("bundle 0x001e is invalid: 0x7f is no opcode")
    );
}

#[test]
fn ranges_are_checked_on_load() {
    let refusal = |damage: fn(&mut Program)| {
        let mut program = assemble(LISTING).unwrap();
        damage(&mut program);
        Program::from_bytes(&program.to_bytes()).unwrap_err().to_string()
    };
    assert!(refusal(|program| program.hbm_bytes = 1 << 40).contains("its target has 17179869184"));
    assert!(refusal(|program| program.parameters[0].hbm_address = 4).contains("not a multiple of 512"));
    assert!(refusal(|program| program.results[0].shape.dims = vec![usize::MAX; 3]).contains("result 0"));
    assert!(refusal(|program| program.constants[0].hbm_address = u64::MAX - 3).contains("constant 0"));
    assert!(refusal(|program| program.boot_bundles = 99).contains("99 bundles"));
    assert!(refusal(|program| program.target.mxus = 3).contains("the target has 3 MXU(s)"));
    assert!(refusal(|program| program.target.clock_ghz = f64::NAN).contains("clock_ghz"));
    assert!(refusal(|program| program.kernels[0].length = u32::MAX).contains("kernel 0"));
    assert!(refusal(|program| program.loops = vec![program.loops[0].clone(); 257]).contains("nested too deeply"));
    assert!(refusal(|program| program.steps[0].kernel = Some(1)).contains("step 0"));
    assert!(refusal(|program| program.notes[0].address = 31).contains("note 0"));
}
