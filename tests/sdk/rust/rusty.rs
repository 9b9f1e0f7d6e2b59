//! A Backplane plugin with `add` and `matmul` in f32. The host's heap stands in for device memory.
//!
//! rustc --edition 2021 -O --crate-type cdylib rusty.rs -o libbackplane_rusty.so

use std::ffi::{c_void, CStr};
use std::{f64::consts::PI, mem::size_of, os::raw::c_char, ptr, slice};

// The structs of abi.h. Those that we only read stop at the last field that we need.

type Handle = *mut c_void;
type Code = i32;
type Error = *mut usize; // struct_size, which the message follows
type Sink = unsafe extern "C" fn(Handle, *const DeviceInfo);

const OK: Code = 0;
const UNSUPPORTED: Code = 3;
const OUT_OF_MEMORY: Code = 4;
const ALIGNMENT: usize = 64;

#[repr(C)]
struct Address(*mut u8, u64); // memory, offset

#[repr(C)]
struct DeviceInfo {
    struct_size: usize,
    name: *const u8,
    uuid: *const u8,
    memory_type: i32,
    kind: i32,
    flags: u32,
    queue_count: u32,
    memory_total: u64,
    alignment: u64,
    max_allocation: u64,
    properties: List<c_void>,
}

#[repr(C)]
#[derive(PartialEq)]
struct DType(u8, u8, u16); // code, bits, lanes

#[repr(C)]
struct Scalar(i32, f64); // type, value: matmul's are always f64

#[repr(C)]
struct Operand {
    struct_size: usize,
    dtype: DType,
    rank: i32,
    shape: *const usize, // i64 that are never negative, on a 64-bit host
    strides: *const usize,
}

#[repr(C)]
struct Attribute(usize, *const c_char, List<i64>); // struct_size, name, values

#[repr(C)]
struct Op {
    struct_size: usize,
    name: *const c_char,
    outputs: List<*const Operand>,
    inputs: List<*const Operand>,
    attributes: List<*const Attribute>,
    scalar_count: usize,
}

#[repr(C)]
struct Launch {
    struct_size: usize,
    outputs: *const Address,
    inputs: *const Address,
    scalars: *const Scalar,
}

#[repr(C)]
struct Backend {
    struct_size: usize,
    abi_version: [i32; 2],
    name: *const u8,
    options: List<Handle>,
    list_devices: unsafe extern "C" fn(Handle, Sink, Handle, Error) -> Code,
    open: unsafe extern "C" fn(i32, Handle, *mut Handle, Error) -> Code,
    close: unsafe extern "C" fn(Handle),
    allocate: unsafe extern "C" fn(Handle, u64, *mut Handle, Error) -> Code,
    deallocate: unsafe extern "C" fn(Handle, Handle),
    copy: unsafe extern "C" fn(Handle, Handle, i32, Address, Address, u64, Error) -> Code,
    queue_and_memory_calls: [Option<extern "C" fn()>; 16],
    prepare: unsafe extern "C" fn(Handle, &Op, *mut Handle, *mut u64, Error) -> Code,
    launch: unsafe extern "C" fn(Handle, Handle, Handle, &Launch, Error) -> Code,
    release: unsafe extern "C" fn(Handle, Handle),
    other_calls: [Option<extern "C" fn()>; 6],
}

/// A pointer and the count that follows it. With no items, the pointer may be null.
#[repr(C)]
struct List<T>(*const T, usize);

impl<T> List<T> {
    unsafe fn items(&self) -> &[T] {
        match self.1 {
            0 => &[],
            count => slice::from_raw_parts(self.0, count),
        }
    }
}

impl Address {
    unsafe fn pointer(&self) -> *mut u8 {
        self.0.wrapping_add(self.1 as usize)
    }
}

#[link(name = "m")]
extern "C" {
    fn posix_memalign(memory: *mut Handle, alignment: usize, bytes: usize) -> i32;
    fn free(memory: Handle);
    fn erfc(x: f64) -> f64;
}

/// Writes as much of an ASCII message as the caller has room for.
unsafe fn fail(error: Error, code: Code, message: &str) -> Code {
    let room = (*error).saturating_sub(size_of::<usize>());
    if room > 0 {
        let length = message.len().min(room - 1);
        let text = error.add(1).cast::<u8>();
        ptr::copy_nonoverlapping(message.as_ptr(), text, length);
        *text.add(length) = 0;
    }
    code
}

// The device. It has no state and no queues, so each call has finished when it returns.

unsafe extern "C" fn list_devices(_: Handle, sink: Sink, user: Handle, _: Error) -> Code {
    let info = DeviceInfo {
        struct_size: size_of::<DeviceInfo>(),
        name: b"Rusty heap device\0".as_ptr(),
        uuid: ptr::null(),
        memory_type: 12,   // our own
        kind: 2,           // an accelerator
        flags: 1 | 2 | 16, // simulated, splits blocks, thread safe
        queue_count: 0,
        memory_total: 0,
        alignment: ALIGNMENT as u64,
        max_allocation: 0,
        properties: List(ptr::null(), 0),
    };
    sink(user, &info);
    OK
}

unsafe extern "C" fn open(_index: i32, _: Handle, context: *mut Handle, _: Error) -> Code {
    *context = ptr::null_mut();
    OK
}

unsafe extern "C" fn close(_: Handle) {}

unsafe extern "C" fn allocate(_: Handle, bytes: u64, out: *mut Handle, error: Error) -> Code {
    let mut memory = ptr::null_mut();
    if posix_memalign(&mut memory, ALIGNMENT, bytes as usize) != 0 {
        return fail(error, OUT_OF_MEMORY, "the heap has no block of that size");
    }
    *out = memory;
    OK
}

unsafe extern "C" fn deallocate(_: Handle, memory: Handle) {
    free(memory);
}

unsafe extern "C" fn copy(
    _: Handle,
    _queue: Handle,
    direction: i32,
    dst: Address,
    src: Address,
    bytes: u64,
    error: Error,
) -> Code {
    if !(0..=2).contains(&direction) {
        return fail(error, UNSUPPORTED, "unknown direction");
    }
    ptr::copy_nonoverlapping(src.pointer(), dst.pointer(), bytes as usize);
    OK
}

// The kernels.

struct Layout {
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl Layout {
    unsafe fn of(operand: *const Operand) -> Result<Layout, &'static str> {
        let operand = operand.as_ref().ok_or("an operand is missing")?;
        if operand.dtype != DType(2, 32, 1) {
            return Err("it takes only f32");
        }
        let axes = |values| List(values, operand.rank as usize).items().to_vec();
        let (shape, strides) = (axes(operand.shape), axes(operand.strides));
        Ok(Layout { shape, strides })
    }

    /// The element at a row-major position.
    unsafe fn at(&self, base: &Address, mut position: usize) -> *mut f32 {
        let mut offset = 0;
        for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
            offset += position % size * stride;
            position /= size;
        }
        base.pointer().cast::<f32>().add(offset)
    }
}

/// In the order of BP_ACTIVATION_*. Each keeps a NaN.
const ACTIVATIONS: [fn(f64) -> f64; 6] = [
    |x| x,
    |x| if x < 0.0 { 0.0 } else { x },
    f64::tanh,
    |x| 1.0 / (1.0 + (-x).exp()),
    |x| x * unsafe { erfc(-x / 2f64.sqrt()) } / 2.0,
    |x| x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
];

struct Kernel {
    run: unsafe fn(&Kernel, &Launch),
    out: Layout,
    a: Layout,
    b: Layout,
    bias: Option<Layout>,
    activation: usize,
}

impl Kernel {
    /// Declines whatever it does not know. A null operand counts as none.
    unsafe fn new(op: &Op) -> Result<Kernel, &'static str> {
        let (is_matmul, input_count, scalar_count) = match CStr::from_ptr(op.name).to_bytes() {
            b"add" => (false, 2, 0),
            b"matmul" => (true, 3, 2),
            _ => return Err("it has only add and matmul"),
        };
        let (outputs, inputs) = (op.outputs.items(), op.inputs.items());
        let mut extra = outputs
            .iter()
            .skip(1)
            .chain(inputs.iter().skip(input_count));
        if extra.any(|operand| !operand.is_null()) || op.scalar_count != scalar_count {
            return Err("unknown operand or scalar");
        }
        let mut activation = 0;
        for &attribute in op.attributes.items() {
            let name = CStr::from_ptr((*attribute).1).to_bytes();
            match (name, (*attribute).2.items()) {
                (b"activation", &[value @ 0..=5]) if is_matmul => activation = value as usize,
                _ => return Err("it takes no attribute but matmul's activation"),
            }
        }
        let get = |list: &[*const Operand], i| list.get(i).copied().unwrap_or(ptr::null());
        let bias = get(inputs, 2).as_ref();
        Ok(Kernel {
            run: if is_matmul { Self::matmul } else { Self::add },
            out: Layout::of(get(outputs, 0))?,
            a: Layout::of(get(inputs, 0))?,
            b: Layout::of(get(inputs, 1))?,
            bias: bias.map(|bias| Layout::of(bias)).transpose()?,
            activation,
        })
    }

    /// Raw pointers throughout, since an input may be the output.
    unsafe fn add(&self, args: &Launch) {
        let (out, a, b) = (&*args.outputs, &*args.inputs, &*args.inputs.add(1));
        for i in 0..self.out.shape.iter().product() {
            *self.out.at(out, i) = *self.a.at(a, i) + *self.b.at(b, i);
        }
    }

    /// out = activation(alpha * a @ b + beta * out + bias). A term with a factor of 0 is not read.
    unsafe fn matmul(&self, args: &Launch) {
        let (alpha, beta) = ((*args.scalars).1, (*args.scalars.add(1)).1);
        let last = self.out.shape.len() - 1;
        let (m, n) = (self.out.shape[last - 1], self.out.shape[last]);
        let k = self.a.shape[last];
        let (a_step, b_step) = (self.a.strides[last], self.b.strides[last - 1]);
        for i in 0..self.out.shape.iter().product() {
            let out = self.out.at(&*args.outputs, i);
            let mut value = 0.0;
            if alpha != 0.0 && k != 0 {
                let row = self.a.at(&*args.inputs, i / n * k);
                let column = self.b.at(&*args.inputs.add(1), i / (m * n) * k * n + i % n);
                for j in 0..k {
                    let (a, b) = (row.add(j * a_step), column.add(j * b_step));
                    value += f64::from(*a) * f64::from(*b);
                }
                value *= alpha;
            }
            if beta != 0.0 {
                value += beta * f64::from(*out);
            }
            if let Some(bias) = &self.bias {
                value += f64::from(*bias.at(&*args.inputs.add(2), i));
            }
            *out = ACTIVATIONS[self.activation](value) as f32;
        }
    }
}

unsafe extern "C" fn prepare(
    _: Handle,
    op: &Op,
    out: *mut Handle,
    scratch: *mut u64,
    error: Error,
) -> Code {
    match Kernel::new(op) {
        Ok(kernel) => *out = Box::into_raw(Box::new(kernel)).cast(),
        Err(reason) => return fail(error, UNSUPPORTED, reason),
    }
    *scratch = 0;
    OK
}

unsafe extern "C" fn launch(_: Handle, _: Handle, kernel: Handle, args: &Launch, _: Error) -> Code {
    let kernel = &*kernel.cast::<Kernel>();
    (kernel.run)(kernel, args);
    OK
}

unsafe extern "C" fn release(_: Handle, kernel: Handle) {
    drop(Box::from_raw(kernel.cast::<Kernel>()));
}

// The table never changes, so threads may share it.
unsafe impl Sync for Backend {}

static BACKEND: Backend = Backend {
    struct_size: size_of::<Backend>(),
    abi_version: [1, 1],
    name: b"rusty\0".as_ptr(),
    options: List(ptr::null(), 0),
    list_devices,
    open,
    close,
    allocate,
    deallocate,
    copy,
    queue_and_memory_calls: [None; 16],
    prepare,
    launch,
    release,
    other_calls: [None; 6],
};

#[no_mangle]
pub extern "C" fn backplane_plugin_entry(_host_major: i32, _host_minor: i32) -> *const c_void {
    ptr::addr_of!(BACKEND).cast()
}
