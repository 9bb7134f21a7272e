//! A folder to run the command in, and summaries with chosen figures.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};

pub const COMMAND: &str = env!("CARGO_BIN_EXE_gpumemprof");
pub const MB: u64 = 1 << 20;

pub fn fixture(name: &str) -> String {
    format!("{}/../tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn save(&self, name: &str, summary: &Value) -> &Self {
        self.write(name, summary.to_string())
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(COMMAND);
        command
            .args(arguments)
            .current_dir(self.0.path())
            .env_remove("GPUMEMPROF");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code(),
            out,
            err,
        }
    }
}

impl Ran {
    /// Wrapping and padding do not count.
    #[track_caller]
    pub fn expect(&self, code: i32, phrases: &[&str]) -> &Self {
        let all = format!("{}{}", self.out, self.err);
        assert_eq!(self.code, Some(code), "{all}");
        for phrase in phrases {
            assert!(words(&all).contains(phrase), "no `{phrase}` in\n{all}");
        }
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A row of the heap. `path` has `/` between names.
pub fn row(path: &str, calls: u64, peak: u64, net: i64) -> Value {
    json!({"path": path.split('/').collect::<Vec<_>>(), "calls": calls, "total_ns": 1, "memory": {"heap": {
        "precision": "exact", "peak_bytes": peak, "net_bytes": net, "process_peak_bytes": peak, "process_rise_bytes": peak}}})
}

pub fn summary(peak: u64, rows: impl IntoIterator<Item = Value>) -> Value {
    json!({"format": "gpumemprof", "version": 1, "peak_memory_mb": peak / MB, "peak_space": "heap",
        "spaces": [{"name": "heap", "precision": "exact", "peak_bytes": peak},
            {"name": "cuda", "precision": "unavailable", "reason": "no NVIDIA driver is loaded"}],
        "scopes": rows.into_iter().collect::<Vec<_>>(),
        "process": {"program": "train", "pid": 7, "elapsed_ns": 1}})
}

/// `count` batches that each peak at `peak` and keep `kept`, folded as a profiler folds them.
pub fn batches(count: u64, peak: u64, kept: i64) -> Value {
    let rows = |name: String, calls: u64| {
        [name.clone(), name + "/forward"].map(|path| row(&path, calls, peak, kept * calls as i64))
    };
    match count {
        ..=256 => summary(
            100 * MB,
            (0..count).flat_map(|i| rows(format!("batch_{i}"), 1)),
        ),
        _ => summary(100 * MB, rows("batch_#".into(), count)),
    }
}

pub fn replaced(summary: &Value, from: &str, to: &str) -> Value {
    serde_json::from_str(&summary.to_string().replace(from, to)).unwrap()
}

pub fn unfinished(mut summary: Value) -> Value {
    summary["process"]["unfinished_at_unix_ns"] = json!(1);
    summary["process"]["open_scopes"] = json!([[{"name": "train"}, {"name": "backward"}]]);
    summary
}
