//! `gpumemprof doctor`.

use std::ffi::OsString;
use std::process::Command;
use std::{env, hint, io};

use serde::Serialize;

use super::sheet::Sheet;
use super::{FAILED, Outcome, PASSED, args, console};
use crate::api::session::outputs::wants_colour;
use crate::api::session::settings::Settings;
use crate::base::units::{MB, format_bytes};
use crate::{Space, get_gpu_info, get_system_info};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    Unavailable,
    Wrong,
}

#[derive(Serialize)]
struct Item {
    subject: String,
    state: State,
    detail: String,
    remedy: Option<&'static str>,
}

#[derive(Default, Serialize)]
struct Examination {
    items: Vec<Item>,
    /// What the hardware check printed, if it ran.
    hardware_check: Option<Vec<String>>,
}

pub(super) fn run(arguments: &args::Doctor) -> Outcome {
    let mut found = Examination::default();
    found.host();
    if found.gpus() && !arguments.no_hardware_check {
        found.hardware()?;
    }
    for complaint in Settings::from_environment().map_or_else(
        || vec!["it is `off`".into()],
        |settings| settings.complaints,
    ) {
        found.add(
            "GPUMEMPROF",
            State::Unavailable,
            complaint,
            Some("Correct it, or unset it."),
        );
    }
    if arguments.json {
        console::print_json("doctor", &found)?;
    } else {
        console::print(&found.text())?;
    }
    Ok(
        if found.items.iter().any(|item| item.state == State::Wrong) {
            FAILED
        } else {
            PASSED
        },
    )
}

#[cfg(target_os = "linux")]
pub(super) fn hardware_check(arguments: &[OsString]) -> Outcome {
    Ok(crate::api::hardware_check::run(&["hardware-check"], arguments) as u8)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn hardware_check(_: &[OsString]) -> Outcome {
    Err("GPUs are measured only on Linux".into())
}

impl Examination {
    fn add(
        &mut self,
        subject: &str,
        state: State,
        detail: impl Into<String>,
        remedy: Option<&'static str>,
    ) {
        self.items.push(Item {
            subject: subject.into(),
            state,
            detail: detail.into(),
            remedy,
        });
    }

    fn host(&mut self) {
        const BLOCK: u64 = 8 * MB;
        let ((), scope) = crate::measure(|| drop(hint::black_box(vec![1u8; BLOCK as usize])));
        match scope.memory(Space::HEAP).map(|memory| memory.peak_bytes) {
            Some(BLOCK) => self.add(
                "heap",
                State::Ok,
                "exact, in a program with #[gpumemprof::main] or install!()",
                None,
            ),
            Some(bytes) => self.add(
                "heap",
                State::Wrong,
                format!("a block of {BLOCK} bytes was measured as {bytes}"),
                None,
            ),
            None => self.add(
                "heap",
                State::Unavailable,
                "this build measures nothing",
                Some("Build it without feature `off`."),
            ),
        }
        let summary = crate::get_summary();
        for space in [Space::NATIVE, Space::RSS] {
            match summary.space(space) {
                Some(entry) if entry.is_measured() => {
                    let detail = format!(
                        "{}: {}",
                        entry.precision,
                        entry.method.as_deref().unwrap_or("available")
                    );
                    self.add(&entry.name, State::Ok, detail, None);
                }
                Some(entry) => {
                    let why: Vec<&str> = [&entry.reason, &entry.remedy]
                        .into_iter()
                        .flatten()
                        .map(String::as_str)
                        .collect();
                    self.add(&entry.name, State::Unavailable, why.join("; "), None);
                }
                None => {}
            }
        }
        match crate::source::rss::cgroup::read() {
            Some(limit) => {
                let source = if limit.is_cgroup {
                    "the cgroup's limit"
                } else {
                    "the machine's memory"
                };
                self.add(
                    "host limit",
                    State::Ok,
                    format!("{}, {source}", format_bytes(limit.limit_bytes)),
                    None,
                );
            }
            None => self.add(
                "host limit",
                State::Unavailable,
                "it is read only on Linux, from /proc and /sys",
                None,
            ),
        }
    }

    /// Returns whether there is one.
    fn gpus(&mut self) -> bool {
        let system = get_system_info();
        if system.rocm_available || system.mps_available {
            let remedy = "Report its allocations to a space of your own, with Space::custom.";
            self.add(
                "other GPU",
                State::Unavailable,
                "only NVIDIA GPUs are measured without help",
                Some(remedy),
            );
        }
        if let Some(reason) = system.cuda_unavailable_reason {
            let remedy = match env::var_os("CUDA_VISIBLE_DEVICES") {
                Some(_) => "Check CUDA_VISIBLE_DEVICES, which is set, and that nvidia-smi works.",
                None => {
                    "It takes Linux and the NVIDIA driver, but no toolkit. Start a container with --gpus all."
                }
            };
            self.add("cuda", State::Unavailable, reason, Some(remedy));
            return false;
        }
        for ordinal in 0..system.cuda_device_count {
            let name = Space::cuda(ordinal).to_string();
            match get_gpu_info(ordinal) {
                Ok(gpu) => self.add(
                    &name,
                    State::Ok,
                    format!("{}, {}", gpu.device_name, format_bytes(gpu.total_memory)),
                    None,
                ),
                Err(error) => self.add(
                    &name,
                    State::Unavailable,
                    error.to_string(),
                    Some("Check that nvidia-smi works."),
                ),
            }
        }
        self.gpu_sources();
        true
    }

    #[cfg(target_os = "linux")]
    fn gpu_sources(&mut self) {
        match crate::source::cuda::nvml::library() {
            Ok(_) => self.add("NVML", State::Ok, "what nvidia-smi shows can be read", None),
            Err(why) => self.add(
                "NVML",
                State::Unavailable,
                why,
                Some("Without it, reports cannot say where the rest of a GPU's memory goes."),
            ),
        }
        let options = crate::source::cuda::options::options();
        if let Some(complaint) = &options.complaint {
            self.add(
                "GPUMEMPROF_CUDA",
                State::Unavailable,
                complaint,
                Some("Correct it, or unset it."),
            );
        }
        let can_hook = cfg!(all(
            target_env = "gnu",
            not(target_feature = "crt-static"),
            any(target_arch = "x86_64", target_arch = "aarch64")
        ));
        match (can_hook, options.hooks_are_on()) {
            (true, true) => self.add(
                "hooks",
                State::Ok,
                "exact GPU figures, in a program with #[gpumemprof::main] or install!()",
                None,
            ),
            (true, false) => self.add(
                "hooks",
                State::Unavailable,
                "GPUMEMPROF_CUDA turns them off",
                Some("Unset it."),
            ),
            (false, _) => {
                let remedy = "Build for x86-64 or AArch64, linked dynamically with glibc.";
                self.add(
                    "hooks",
                    State::Unavailable,
                    "on this target, GPU figures are watermarks at best",
                    Some(remedy),
                );
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn gpu_sources(&mut self) {}

    fn hardware(&mut self) -> io::Result<()> {
        let output = Command::new(env::current_exe()?)
            .arg("hardware-check")
            .output()?;
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        self.hardware_check = Some(printed.lines().map(Into::into).collect());
        if output.status.success() {
            self.add(
                "hardware check",
                State::Ok,
                "known allocations gave the driver's own figures",
                None,
            );
        } else {
            let remedy = "Run it again on an idle GPU. If it still fails, do not rely on the source that it names, and report its output.";
            self.add(
                "hardware check",
                State::Wrong,
                printed.lines().last().unwrap_or("it printed nothing"),
                Some(remedy),
            );
        }
        Ok(())
    }

    fn text(&self) -> String {
        let sentence = |item: &Item| {
            let remedy = item
                .remedy
                .map_or_else(String::new, |remedy| format!(". {remedy}"));
            format!("{}: {}{remedy}", item.subject, item.detail)
        };
        let mut sheet = Sheet::default();
        for (state, heading) in [
            (State::Wrong, "Wrong"),
            (State::Ok, "Works here"),
            (State::Unavailable, "Not available"),
        ] {
            let mut items = self
                .items
                .iter()
                .filter(|item| item.state == state)
                .peekable();
            if items.peek().is_some() {
                sheet.heading(heading);
            }
            items.for_each(|item| sheet.paragraph(sentence(item)));
        }
        let check = self
            .hardware_check
            .as_ref()
            .map_or_else(String::new, |lines| lines.join("\n") + "\n\n");
        check + &sheet.text(wants_colour(&io::stdout()))
    }
}
