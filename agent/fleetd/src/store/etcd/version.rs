//! The releases of etcd with faults that matter to fleet-node.

/// A release's major, minor and patch numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32, u32);

impl Version {
    /// A pre-release, such as `3.6.0-rc.1`, counts as its release.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-', '+']).map(|part| part.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
    }

    /// Why a transaction that only reads is a risk here, if it is. Plain reads are always safe.
    pub fn read_transaction_fault(self) -> Option<&'static str> {
        match self {
            Self(3, 5, ..=6) => Some("can crash when any client cancels a read"),
            _ if self < Self(3, 4, 20) => Some("refuses some reads when it is full"),
            _ => None,
        }
    }

    /// For people, if this release should not be used.
    pub fn warning(self) -> Option<String> {
        let Self(major, minor, patch) = self;
        let fault = self.read_transaction_fault()?;
        let least = if minor == 5 { "3.5.7" } else { "3.4.20" };
        Some(format!(
            "etcd {major}.{minor}.{patch} {fault}; upgrade it to {least} or later"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_releases_with_a_known_fault_get_a_warning() {
        let warning = |text| Version::parse(text).unwrap().warning();
        for safe in ["3.4.20", "3.4.23", "3.5.7", "3.6.0-rc.1", "3.10.0", "4.0.0"] {
            assert_eq!(warning(safe), None, "{safe}");
        }
        for (old, least) in [
            ("3.3.27", "3.4.20"),
            ("3.4.19", "3.4.20"),
            ("3.5.0-beta.1", "3.5.7"),
            ("3.5.6", "3.5.7"),
        ] {
            assert!(warning(old).unwrap().contains(least), "{old}");
        }
        for garbage in ["", "3.5", "three.5.1", "3.5.99999999999"] {
            assert_eq!(Version::parse(garbage), None);
        }
    }
}
