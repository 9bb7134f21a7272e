//! Running one of this binary's ignored tests as `cargo test` would.

use std::process::Command;

pub struct Run {
    passed: bool,
    pub text: String,
}

pub fn command() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .env_remove("RUST_TEST_NOCAPTURE")
        .env("RUST_BACKTRACE", "0");
    command
}

pub fn run(test: &str) -> Run {
    run_with(&mut command(), test)
}

pub fn run_with(command: &mut Command, test: &str) -> Run {
    let arguments = [test, "--exact", "--include-ignored", "--show-output"];
    let output = command.args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("running 1 test"), "{text}");
    Run {
        passed: output.status.success(),
        text,
    }
}

impl Run {
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) -> Self {
        assert!(
            !self.passed && self.text.contains("1 failed"),
            "{}",
            self.text
        );
        self.says(parts)
    }

    #[track_caller]
    pub fn passes_with(self, parts: &[&str]) -> Self {
        assert!(
            self.passed && self.text.contains("1 passed"),
            "{}",
            self.text
        );
        self.says(parts)
    }

    #[track_caller]
    fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.text.contains(part), "no {part:?} in\n{}", self.text);
        }
        self
    }

    #[track_caller]
    pub fn and_not(self, part: &str) {
        assert!(!self.text.contains(part), "{part:?} in\n{}", self.text);
    }
}
