//! In Rust: stops the run once a logged loss is at or under a target.
//!
//! The structs are the starts of those in plugin.h. A table begins with its size, so it may end after the last slot
//! that it fills.
use std::ffi::{c_void, CStr};
use std::mem::size_of;
use std::os::raw::c_char;
use std::ptr::null;
use std::slice::from_raw_parts;

type Text = *const c_char;
type Unused = Option<extern "C" fn()>;
const OK: i32 = 0;
const STOP: i32 = 1;
const OPTION_NUMBER: u32 = 3;

#[repr(C)]
struct Host {
    size: u64,
    service_to_setting: [Unused; 4],
    request: extern "C" fn(*const Instance, i32),
}

#[repr(C)]
struct Instance {
    host: &'static Host,
    run: *const c_void,
    id: Text,
    state: *const State,
}

#[repr(C)]
struct Figures {
    size: u64,
    split: Text,
    count: i64,
    names: *const Text,
    values: *const f64,
}

#[repr(C)]
struct Callbacks {
    size: u64,
    id: Text,
    on_train_start_to_on_validation_end: [Unused; 8],
    on_log: unsafe extern "C" fn(&Instance, &Figures) -> i32,
}

/// Name, type, offset, default, minimum, maximum, choices and help.
#[repr(C)]
struct Setting(Text, u32, u32, Text, f64, f64, Text, Text);

/// Items, count and stride.
#[repr(C)]
struct Array<T: 'static>(&'static T, u32, u32);

#[repr(C)]
pub struct Plugin {
    magic: u64,
    major_and_minor: [u32; 2],
    size: u64,
    name: Text,
    version: Text,
    summary: Text,
    flags_and_needs: [u32; 2],
    state_size: u64,
    options: Array<Setting>,
    tables: Array<&'static Callbacks>,
}
unsafe impl Sync for Plugin {} // all that it points to is constant

#[repr(C)]
struct State {
    target: f64,
}

unsafe extern "C" fn on_log(instance: &Instance, line: &Figures) -> i32 {
    let names = from_raw_parts(line.names, line.count as usize);
    let loss = names.iter().position(|&name| CStr::from_ptr(name).to_bytes() == b"loss");
    if loss.map_or(false, |index| *line.values.add(index) <= (*instance.state).target) {
        (instance.host.request)(instance, STOP);
    }
    OK
}

const fn text(ending_in_nul: &'static str) -> Text {
    ending_in_nul.as_ptr().cast()
}

const fn one<T>(item: &'static T) -> Array<T> {
    Array(item, 1, size_of::<T>() as u32)
}

const TARGET: Setting =
    Setting(text("target\0"), OPTION_NUMBER, 0, text("0\0"), 0.0, f64::INFINITY, null(), text("the loss to stop at\0"));
const CALLBACKS: Callbacks = Callbacks {
    size: size_of::<Callbacks>() as u64,
    id: text("callback/1\0"),
    on_train_start_to_on_validation_end: [None; 8],
    on_log,
};

#[export_name = "tn_plugin_descriptor"]
pub static DESCRIPTOR: Plugin = Plugin {
    magic: 0x0a72_6574_6e65_547f,
    major_and_minor: [1, 0],
    size: size_of::<Plugin>() as u64,
    name: text("good-enough\0"),
    version: text("1.0\0"),
    summary: text("stops once the loss reaches a target\0"),
    flags_and_needs: [0, 0],
    state_size: size_of::<State>() as u64,
    options: one(&TARGET),
    tables: one(&&CALLBACKS),
};
