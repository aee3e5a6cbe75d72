//! The processor's counter, and whether it is fit to tell the time.

pub(super) use platform::{cycles, is_steady};

#[cfg(target_arch = "x86_64")]
mod platform {
    use std::arch::x86_64::{__cpuid, _rdtsc};

    #[inline(always)]
    pub fn cycles() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { _rdtsc() }
    }

    /// Whether the rate is the same at every clock speed and in every sleep state.
    pub fn is_steady() -> bool {
        use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
        const POWER_MANAGEMENT: u32 = 0x8000_0007;
        // Not a `OnceLock`, which a forked child could find held. `cpuid` is slow in a virtual machine.
        static KNOWN: AtomicU8 = AtomicU8::new(0);
        if KNOWN.load(Relaxed) == 0 {
            let steady = __cpuid(0x8000_0000).eax >= POWER_MANAGEMENT
                && __cpuid(POWER_MANAGEMENT).edx & 1 << 8 != 0;
            KNOWN.store(1 + u8::from(steady), Relaxed);
        }
        KNOWN.load(Relaxed) == 2
    }
}

/// The generic timer. The system decides whether a program may read it, and Linux always lets it:
/// on a core whose counter has an erratum, the kernel traps the read and gives a corrected value.
#[cfg(all(target_arch = "aarch64", target_os = "linux"))]
mod platform {
    use std::arch::asm;

    /// The architecture allows 1 MHz, but a tick must be well under the microsecond to which
    /// threads agree.
    const MIN_FREQUENCY_HZ: u32 = 10_000_000;

    #[inline(always)]
    pub fn cycles() -> u64 {
        let count;
        // Without `isb`, the processor may read the counter ahead of the instructions before it.
        // `nomem` is left out so that the compiler keeps that order too.
        // SAFETY: Linux lets a program read the register, and nothing but `count` is written.
        unsafe {
            asm!("isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags))
        };
        count
    }

    /// Firmware writes this, and some leaves it zero or wrong. So it is never used as the rate.
    fn stated_frequency_hz() -> u32 {
        let register: u64;
        // SAFETY: Linux lets a program read the register, and nothing but `register` is written.
        unsafe {
            asm!("mrs {}, cntfrq_el0", out(reg) register, options(nomem, nostack, preserves_flags))
        };
        // The upper half is reserved.
        register as u32
    }

    /// The architecture fixes the rate at every clock speed, so only its resolution is in question.
    pub fn is_steady() -> bool {
        stated_frequency_hz() >= MIN_FREQUENCY_HZ
    }

    #[cfg(test)]
    mod tests {
        use std::time::{Duration, Instant};

        use super::*;

        #[test]
        fn the_counter_is_fine_enough_and_runs_at_its_stated_frequency() {
            assert!(is_steady(), "{} Hz", stated_frequency_hz());
            let read = || (Instant::now(), cycles(), Instant::now());
            let first = read();
            std::thread::sleep(Duration::from_millis(50));
            let second = read();
            let seconds = (second.1 - first.1) as f64 / f64::from(stated_frequency_hz());
            let [least, most] = [second.0 - first.2, second.2 - first.0].map(|d| d.as_secs_f64());
            assert!((least * 0.99..most * 1.01).contains(&seconds), "{seconds}");
        }
    }
}

/// Elsewhere, every reading comes from the system clock.
#[cfg(not(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_os = "linux")
)))]
mod platform {
    pub fn cycles() -> u64 {
        0
    }

    pub fn is_steady() -> bool {
        false
    }
}
