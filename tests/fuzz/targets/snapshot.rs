//! What is read from a snapshot can be written back, and damage is noticed and invents nothing.

#![no_main]

use fleet_generator::snapshot::{decode, encode};

/// A fuzzer would seldom guess a checksum, so each line gets one.
fn sealed(bytes: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::new();
    for line in bytes.split(|byte| *byte == b'\n') {
        let mut crc = crc32fast::Hasher::new_with_initial(u32::from(!sealed.is_empty()));
        crc.update(line);
        sealed.extend([format!("{:08x} ", crc.finalize()).as_bytes(), line, b"\n"].concat());
    }
    sealed
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for entries in [decode(bytes).entries, decode(&sealed(bytes)).entries] {
        // The generator makes paths of these.
        for entry in &entries {
            let others = entry.links.iter().map(|link| link.other().as_str());
            let files = entry.drop_ins.keys().map(String::as_str);
            for name in others.chain(files).chain([entry.name.as_str()]) {
                assert!(!name.contains(['/', '\0']) && !["", ".", ".."].contains(&name));
            }
        }

        let mut written = encode(&entries);
        let read = decode(&written);
        assert_eq!((&read.entries, read.damage), (&entries, None));

        let at = crc32fast::hash(bytes) as usize % (written.len() - 1);
        let cut = decode(&written[..at]);
        written[at] ^= 0x40;
        // A broken line end takes two lines with it.
        for (read, most_lost) in [(cut, entries.len()), (decode(&written), 2)] {
            assert!(read.damage.is_some());
            assert!(read.entries.iter().all(|entry| entries.contains(entry)));
            assert!(entries.len() - read.entries.len() <= most_lost);
        }
    }
});
