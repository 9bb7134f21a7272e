//! The switches, read from the environment.

pub struct Config {
    pub devices: usize,
    pub capacity: u64,
    pub driver_reserved: u64,
    pub other_process: u64,
    pub rounding: u64,
    pub deferred_free: bool,
    pub mark_resets_to_current: bool,
    pub pools: bool,
    pub container: bool,
    pub wsl: bool,
    pub mig: bool,
    pub unified_memory: bool,
    pub nvml_mismatch: bool,
    pub miscount: bool,
    /// As major × 1000 + minor.
    pub driver_version: u64,
    pub nvml_microseconds: u64,
    pub pool_error: u32,
}

impl Config {
    pub fn from_env() -> Self {
        Self {
            devices: number("SIM_DEVICES", 2) as usize,
            capacity: number("SIM_CAPACITY", 40 << 30),
            driver_reserved: number("SIM_DRIVER_RESERVED", 0),
            other_process: number("SIM_OTHER_PROCESS", 0),
            rounding: number("SIM_ROUNDING", 1).max(1),
            deferred_free: flag("SIM_DEFERRED_FREE"),
            mark_resets_to_current: number("SIM_MARK_RESETS_TO_CURRENT", 1) != 0,
            pools: number("SIM_POOLS", 1) != 0,
            container: flag("SIM_CONTAINER"),
            wsl: flag("SIM_WSL"),
            mig: flag("SIM_MIG"),
            unified_memory: flag("SIM_UNIFIED_MEMORY"),
            nvml_mismatch: flag("SIM_NVML_MISMATCH"),
            miscount: flag("SIM_MISCOUNT"),
            driver_version: number("SIM_DRIVER_VERSION", 595_045),
            nvml_microseconds: number("SIM_NVML_MICROSECONDS", 0),
            pool_error: number("SIM_POOL_ERROR", 0) as u32,
        }
    }
}

fn flag(name: &str) -> bool {
    number(name, 0) != 0
}

fn number(name: &str, default: u64) -> u64 {
    let Some(text) = std::env::var_os(name) else {
        return default;
    };
    let number = text.to_str().and_then(|text| text.parse().ok());
    number.unwrap_or_else(|| fatal(&format!("{name} must be a whole number, not {text:?}")))
}

/// A test must not go on with another machine than the one it asked for.
pub fn fatal(message: &str) -> ! {
    eprintln!("simulated driver: {message}");
    std::process::abort()
}
