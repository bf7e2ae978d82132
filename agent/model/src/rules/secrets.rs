//! Reads one item of `Secret=` or `SecretEnvironment=`.

use super::RulesError;
use super::section::Draft;
use super::serving::invalid;
use crate::limits;
use crate::secret::{LONGEST_NAME, SecretUse};

type Read = Result<(), RulesError>;

pub fn secret(draft: &mut Draft, item: &str) -> Read {
    add(draft, None, item).map_err(|fix| invalid("Secret", item, fix))
}

pub fn secret_environment(draft: &mut Draft, item: &str) -> Read {
    let added = match item.split_once('=') {
        Some((variable, name)) if is_variable(variable) => add(draft, Some(variable), name),
        _ => Err("write VARIABLE=NAME, with letters, digits and '_' in the variable".into()),
    };
    added.map_err(|fix| invalid("SecretEnvironment", item, fix))
}

fn is_variable(word: &str) -> bool {
    word.len() <= LONGEST_NAME
        && word.starts_with(|c: char| !c.is_ascii_digit())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn add(draft: &mut Draft, variable: Option<&str>, name: &str) -> Result<(), String> {
    let new = SecretUse {
        name: name.parse()?,
        variable: variable.map(str::to_owned),
    };
    let uses = &mut draft.rules.assets.secrets;
    // The last line for a variable counts, as in `Environment=`.
    uses.retain(|it| it.credential() != new.credential());
    if uses.len() == limits::SECRETS_OF_A_UNIT {
        return Err(format!("a unit can have {} secrets; use fewer", uses.len()));
    }
    uses.push(new);
    Ok(())
}
