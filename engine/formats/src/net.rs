//! Nets in files.

use std::collections::BTreeSet;
use std::path::Path;

use prost::Message;
use ritornello_schemas::{NetDef, text};

use crate::content::Content;
use crate::{Cause, FileError, NetFile, extension, onnx, read_with, refuse_foreign, write_atomically};

/// Refuses any [`NetFile::foreign`] operators that no plugin defines, and lists them all.
pub fn require_defined(foreign: &BTreeSet<String>, is_defined: impl Fn(&str) -> bool) -> Result<(), String> {
    let mut missing = foreign.iter().filter(|name| !is_defined(name)).peekable();
    if missing.peek().is_some() { Err(onnx::unsupported(missing)) } else { Ok(()) }
}

/// Reads a net in any format.
pub fn read_net(path: &Path) -> Result<NetFile, FileError> {
    read_with(path, |bytes| decode(bytes, Some(path)))
}

/// Reads a net in any format from memory.
pub fn decode_net(bytes: &[u8]) -> Result<NetFile, Cause> {
    decode(bytes, None)
}

/// `path` is the file of the bytes, beside which lie any that it refers to.
fn decode(bytes: &[u8], path: Option<&Path>) -> Result<NetFile, Cause> {
    let net = match Content::of(bytes) {
        Content::Binary => match (decode_binary(bytes), str::from_utf8(bytes)) {
            // A text with a stray control character, such as a colour code. Binary nets start with field 1 or 2.
            (Err(_), Ok(source)) if !source.starts_with(['\n', '\x12']) => text::parse(source)?,
            (decoded, _) => decoded?,
        },
        Content::Text(source) => text::parse(&source).or_else(|error| only_a_name(bytes).ok_or(error))?,
        Content::Onnx => return onnx::import(bytes, path),
        other => return Err(other.instead_of("a net")),
    };
    Ok(net.into())
}

fn decode_binary(bytes: &[u8]) -> Result<NetDef, Cause> {
    match NetDef::decode(bytes) {
        // Stray bytes often pass for unknown fields.
        Ok(net) if net == NetDef::default() => Err(Content::Binary.instead_of("a net")),
        Ok(net) => Ok(net),
        Err(error) => Err(match error.to_string() {
            cause if cause.ends_with("recursion limit reached") => "step nets are nested too deeply".into(),
            cause if cause.ends_with("buffer underflow") => format!(
                "the net is cut short or damaged: it stops inside a field, after {} bytes",
                bytes.len()
            )
            .into(),
            cause => format!("not a net, or a damaged one: {cause}").into(),
        }),
    }
}

/// A binary net with a name and no operators can consist of printable bytes.
fn only_a_name(bytes: &[u8]) -> Option<NetDef> {
    let net = NetDef { name: NetDef::decode(bytes).ok()?.name, ..NetDef::default() };
    (net.encoded_len() == bytes.len()).then_some(net)
}

/// Writes a net as text if the extension is `.pbtxt`, `.prototxt`, `.textproto`, `.txtpb` or `.txt`, and
/// otherwise in binary.
pub fn write_net(path: &Path, net: &NetDef) -> Result<(), FileError> {
    refuse_foreign(path, &["npy", "npz", "safetensors"], "nets are written as .pb or .pbtxt")?;
    let bytes = match extension(path).as_str() {
        "pbtxt" | "prototxt" | "textproto" | "txtpb" | "txt" => {
            text::print(net).map_err(|error| FileError::new(path, error))?.into_bytes()
        }
        _ => net.encode_to_vec(),
    };
    write_atomically(path, |file| Ok(file.write_all(&bytes)?))
}

#[cfg(test)]
mod tests {
    use ritornello_schemas::OperatorDef;

    use super::*;

    const TEXT: &str = "name: 'n' # a comment\nop { type: 'Tanh' input: 'größe' output: 'y' }\n";

    fn sample() -> NetDef {
        NetDef::new("n", [OperatorDef::new("Tanh", ["größe"], ["y"])])
    }

    #[test]
    fn every_encoding_gives_the_same_net() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        let marked = format!("\u{feff}{}", TEXT.replace('\n', "\r\n"));
        let forms: [Vec<u8>; _] = [
            sample().encode_to_vec(),
            TEXT.into(),
            TEXT.replace('\n', "\r").into(),
            [b"# caf\xe9\n", TEXT.as_bytes(), b"\x1a"].concat(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(TEXT, u16::to_le_bytes),
            marked.into(),
        ];
        for bytes in forms {
            assert_eq!(decode_net(&bytes).unwrap().net, sample());
        }
    }

    #[test]
    fn a_binary_net_that_looks_like_text_is_read() {
        let net = NetDef::new("init_net_1", []);
        assert_eq!(decode_net(&net.encode_to_vec()).unwrap().net, net);
    }

    #[test]
    fn other_files_are_called_what_they_are() {
        let whole = sample().encode_to_vec();
        let files: [(&[u8], &str); _] = [
            (b"", "empty"),
            (b"\n<!DOCTYPE html><html>", "web page"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (b"\x80\x04\x95", "pickle"),
            (b"name: 'n'\n\x1b[0m", "line 2, column 1"),
            (&whole[..whole.len() - 2], "cut short"),
        ];
        for (bytes, words) in files {
            let message = decode_net(bytes).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn the_extension_picks_the_written_form() {
        let folder = tempfile::tempdir().unwrap();
        for (name, start) in [("net.pb", "\n"), ("net.PBTXT", "name:")] {
            let path = folder.path().join(name);
            write_net(&path, &sample()).unwrap();
            assert!(std::fs::read(&path).unwrap().starts_with(start.as_bytes()));
            assert_eq!(read_net(&path).unwrap().net, sample());
        }
    }
}
