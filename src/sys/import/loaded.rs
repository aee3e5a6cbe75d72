//! The ELF files of this process, as the loader has mapped them, and their tables of functions. The library of
//! `tenzr run` compiles this file too, so it can use no crate.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const PF_X: u32 = 1;
const PF_W: u32 = 2;
const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;
const PROT_EXEC: c_int = 4;
const DT_NULL: usize = 0;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;
/// `GLOB_DAT` and `JUMP_SLOT`, the relocations that fill in an entry.
const ENTRY_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "x86_64") {
    [6, 7]
} else {
    [1025, 1026]
};

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    _offset: u64,
    address: usize,
    _physical_address: u64,
    _file_size: u64,
    size: usize,
    _alignment: u64,
}

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    _addend: i64,
}

/// `Elf64_Sym`.
#[repr(C)]
pub struct Symbol {
    name: u32,
    _kind_and_section: u32,
    value: AtomicPtr<c_void>,
    _size: u64,
}

/// The start of `dl_phdr_info`.
#[repr(C)]
struct Description {
    bias: usize,
    path: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

#[allow(
    clashing_extern_declarations,
    reason = "the libc crate has other names for the same types"
)]
unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(&Description, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    safe fn getpagesize() -> c_int;
    fn mprotect(start: *mut c_void, length: usize, rights: c_int) -> c_int;
}

/// An executable or a shared library.
pub struct LoadedFile<'a> {
    /// What the loader has added to the file's addresses.
    bias: usize,
    segments: &'a [Segment],
}

impl LoadedFile<'_> {
    /// Visits each with its path. No file is loaded or unloaded meanwhile.
    pub fn for_each<Visit: FnMut(&LoadedFile<'_>, &CStr)>(mut visit: Visit) {
        unsafe extern "C" fn call<Visit: FnMut(&LoadedFile<'_>, &CStr)>(
            file: &Description,
            _: usize,
            visit: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes a mapped file, and `visit` is the closure.
            unsafe {
                let segments = slice::from_raw_parts(file.segments, file.segment_count.into());
                let path = (!file.path.is_null()).then(|| CStr::from_ptr(file.path));
                let bias = file.bias;
                (*visit.cast::<Visit>())(&LoadedFile { bias, segments }, path.unwrap_or_default());
            }
            0
        }
        // SAFETY: `call` takes its last argument as what it is.
        unsafe { dl_iterate_phdr(call::<Visit>, (&raw mut visit).cast()) };
    }

    /// The addresses and the flags of each.
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        let wanted = self.segments.iter().filter(move |it| it.kind == kind);
        wanted.map(|segment| {
            let start = self.bias.wrapping_add(segment.address);
            (start..start + segment.size, segment.flags)
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(PT_LOAD)
            .any(|(range, _)| range.contains(&address))
    }

    /// A value of the dynamic section.
    fn value(&self, wanted_tag: usize) -> Option<usize> {
        let (section, _) = self.segments(PT_DYNAMIC).next()?;
        let count = section.len() / size_of::<[usize; 2]>();
        // SAFETY: the section is mapped, and consists of pairs of a tag and a value.
        let pairs = unsafe { slice::from_raw_parts(section.start as *const [usize; 2], count) };
        let mut pairs = pairs.iter().take_while(|[tag, _]| *tag != DT_NULL);
        let [_, value] = pairs.find(|[tag, _]| *tag == wanted_tag)?;
        Some(*value)
    }

    /// An address of the dynamic section. glibc has added the bias, unless the section is read-only.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.value(tag)?;
        let mut candidates = [value, value.wrapping_add(self.bias)].into_iter();
        Some(candidates.find(|&address| self.contains(address))? as *const T)
    }

    fn relocations(&self, table_tag: usize, size_tag: usize) -> &[Relocation] {
        let (Some(table), Some(size)) = (self.table(table_tag), self.value(size_tag)) else {
            return &[];
        };
        // SAFETY: the loader has read the same table, and it stays mapped.
        unsafe { slice::from_raw_parts(table, size / size_of::<Relocation>()) }
    }

    /// The entries of the global offset table through which the file calls a function.
    pub fn entries(&self, function: &CStr) -> Option<Vec<&AtomicPtr<c_void>>> {
        let symbols = self.table::<Symbol>(DT_SYMTAB)?;
        let names = self.table::<c_char>(DT_STRTAB)?;
        // These come first, and are most of the table.
        let without_symbol = self.value(DT_RELACOUNT).unwrap_or(0);
        let of_data = self.relocations(DT_RELA, DT_RELASZ).get(without_symbol..)?;
        let of_calls = self.relocations(DT_JMPREL, DT_PLTRELSZ);
        let mut entries = Vec::new();
        for relocation in of_data.iter().chain(of_calls) {
            if !ENTRY_RELOCATIONS.contains(&(relocation.info as u32)) {
                continue;
            }
            // SAFETY: such a relocation has a symbol with a name, and points at an aligned entry.
            unsafe {
                let symbol = &*symbols.add((relocation.info >> 32) as usize);
                if CStr::from_ptr(names.add(symbol.name as usize)) == function {
                    let address = self.bias.wrapping_add(relocation.offset);
                    entries.push(AtomicPtr::from_ptr(address as *mut _));
                }
            }
        }
        Some(entries)
    }

    /// Has later lookups of one of the file's symbols find another address.
    #[allow(dead_code, reason = "only the library of `tenzr run` does this")]
    pub fn move_symbol(&self, symbol: &Symbol, address: *mut c_void) {
        self.overwrite(&symbol.value, address.wrapping_byte_sub(self.bias));
    }

    /// Leaves the entry's page as the loader left it.
    pub fn overwrite(&self, entry: &AtomicPtr<c_void>, value: *mut c_void) {
        let (address, page_size) = (entry.as_ptr().addr(), getpagesize() as usize);
        let page_of = |address: usize| address - address % page_size;
        let page = page_of(address);
        let Some((_, flags)) = self.segments(PT_LOAD).find(|(it, _)| it.contains(&address)) else {
            return;
        };
        // The loader rounds both ends of that segment down.
        let mut sealed = self.segments(PT_GNU_RELRO);
        let is_sealed = sealed.any(|(it, _)| (page_of(it.start)..page_of(it.end)).contains(&page));
        if flags & PF_W != 0 && !is_sealed {
            return entry.store(value, SeqCst);
        }
        let rights = PROT_READ | if flags & PF_X == 0 { 0 } else { PROT_EXEC };
        // SAFETY: the page keeps all its rights throughout.
        let protect = |rights| unsafe { mprotect(page as *mut c_void, page_size, rights) };
        if protect(rights | PROT_WRITE) == 0 {
            entry.store(value, SeqCst);
            protect(rights);
        }
    }
}
