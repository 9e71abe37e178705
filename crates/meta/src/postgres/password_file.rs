//! libpq's password file: lines of `host:port:database:user:password`, where `*` matches anything.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The password for a host, port, database and user. As in libpq, a missing file has none, and so
/// does one that other users can open.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        let path = path.display();
        tracing::warn!(
            "ignoring the password file {path}, since others can open it; chmod it to 600"
        );
        return None;
    }
    let unreadable = |error: &_| tracing::warn!("cannot read {}: {error}", path.display());
    find(&fs::read_to_string(path).inspect_err(unreadable).ok()?, wanted)
}

/// The first line that matches wins.
fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    lines.map(fields).find_map(|mut fields| {
        let matches = |(field, wanted): (&String, &str)| field == "*" || field == wanted;
        (fields.len() > 4 && fields.iter().zip(wanted).all(matches)).then(|| fields.swap_remove(4))
    })
}

/// Splits a line at its colons. A backslash makes the next character plain.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            plain => field.push(plain),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text = "\u{feff}db:5432:one:u:first\r\n\r\n#db:5432:*:u:comment\r\ndb:5432:*:u\r\n\
                    db:*:*:u:a\\:b\\\\c:extra\r\n\\:\\:1:*:*:*:six\n*:*:*:u:last";
        let password = |host, database, user| find(text, [host, "5432", database, user]);
        assert_eq!(password("db", "one", "u").unwrap(), "first");
        assert_eq!(password("db", "two", "u").unwrap(), "a:b\\c");
        assert_eq!(password("::1", "two", "v").unwrap(), "six");
        assert_eq!(password("other", "two", "u").unwrap(), "last");
        assert_eq!(password("other", "two", "v"), None);
    }
}
