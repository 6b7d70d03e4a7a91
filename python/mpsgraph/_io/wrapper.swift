// Written by mpsgraph. The next export under the same name replaces this file.
// mpsgraph has not compiled this Swift, and has not run it on a Mac.

import Foundation
import Metal
import MetalPerformanceShaders
import MetalPerformanceShadersGraph

/// Runs the exported model. Any thread may call it, and calls take turns.
@available(macOS 14.0, iOS 17.0, tvOS 17.0, *)
public final class $name {
    /// Values in row-major order. A scalar has the shape `[]`.
    public struct Tensor<Element> {
        public var shape: [Int]
        public var values: [Element]

        public init(shape: [Int], values: [Element]) {
            self.shape = shape
            self.values = values
        }
    }

    public struct Outputs {
$fields
    }

    public struct Failure: Error, CustomStringConvertible {
        public let description: String
    }

    /// Runs the package that was exported for these shapes. After an error, the state is unchanged.
    public func run($parameters) throws -> Outputs {
        let results = try compute([$uploads])
        return Outputs($downloads)
    }

    /// Loads the packages from a folder, by default the app's resources.
    public init(folder: URL = Bundle.main.resourceURL ?? Bundle.main.bundleURL) throws {
        guard let device = MTLCreateSystemDefaultDevice(), let queue = device.makeCommandQueue()
        else { throw Failure(description: "There is no Metal device") }
        self.device = device
        self.queue = queue
        self.folder = folder
        let options = MPSGraphCompilationDescriptor()
        options.optimizationLevel = .level0  // level 1 may leave the GPU
        for variant in variants {
            let url = folder.appendingPathComponent(variant.file)
            guard FileManager.default.fileExists(atPath: url.path)
            else { throw Failure(description: "\(url.path) is missing") }
            executables.append(MPSGraphExecutable(package: url, descriptor: options))
        }
        try reset()
    }

    /// Gives the variables that the model assigns the values that they had at the export.
    public func reset() throws {
        lock.lock()
        defer { lock.unlock() }
        var saved = Data()
        if let file = stateFile {
            saved = try Data(contentsOf: folder.appendingPathComponent(file))
        }
        var fresh: [MTLBuffer] = []
        for variable in variables {
            let buffer = try allocate(variable.bytes)
            if let start = variable.offset {
                guard start + variable.bytes <= saved.count
                else { throw Failure(description: "The file of the state is truncated") }
                let target = buffer.contents().assumingMemoryBound(to: UInt8.self)
                saved.copyBytes(to: target, from: start..<(start + variable.bytes))
            }
            fresh.append(buffer)
        }
        spare = try variables.map { variable in try allocate(variable.bytes) }
        state = fresh
    }

    private struct Input {
        let placeholder: String
        let slot: Int  // among the arguments of `run`, and then the state
        let shape: [Int]
        let type: MPSDataType
    }

    private struct Output {
        let shape: [Int]
        let type: MPSDataType
        let bytes: Int
    }

    private struct Variant {
        let file: String
        let shapes: [[Int]]
        let inputs: [Input]
        let outputs: [Output]  // those of `run`, then the state, then a status if there are faults
        let faults: [String]
    }

    private struct Variable {
        let bytes: Int
        let offset: Int?  // in the file of the state; nil for zeros
    }

    private struct Stored {
        let shape: [Int]
        let buffer: MTLBuffer
    }

    private let variants: [Variant] = [
$variants
    ]
    private let variables: [Variable] = [
$variables
    ]
    private let stateFile: String? = $state_file
    private let outputCount = $output_count

    private let device: MTLDevice
    private let queue: MTLCommandQueue
    private let folder: URL
    private let lock = NSLock()
    private var executables: [MPSGraphExecutable] = []
    private var state: [MTLBuffer] = []
    private var spare: [MTLBuffer] = []  // takes the next state, since no buffer may be bound twice

    /// Zeros, rounded up to the 16 bytes to which MPSGraph may pad a row.
    private func allocate(_ bytes: Int) throws -> MTLBuffer {
        let length = (max(bytes, 1) + 15) / 16 * 16
        guard let buffer = device.makeBuffer(length: length, options: .storageModeShared)
        else { throw Failure(description: "Metal could not allocate \(length) bytes") }
        return buffer
    }

    private func upload<Element>(_ tensor: Tensor<Element>) throws -> Stored {
        let count = tensor.values.count
        guard count == tensor.shape.reduce(1, *)
        else { throw Failure(description: "\(count) values do not fill the shape \(tensor.shape)") }
        let buffer = try allocate(count * MemoryLayout<Element>.stride)
        tensor.values.withUnsafeBytes { (source: UnsafeRawBufferPointer) -> Void in
            if let start = source.baseAddress {
                buffer.contents().copyMemory(from: start, byteCount: source.count)
            }
        }
        return Stored(shape: tensor.shape, buffer: buffer)
    }

    private func download<Element>(_ stored: Stored) -> Tensor<Element> {
        let count = stored.shape.reduce(1, *)
        let start = stored.buffer.contents().bindMemory(to: Element.self, capacity: count)
        let values = Array(UnsafeBufferPointer(start: start, count: count))
        return Tensor(shape: stored.shape, values: values)
    }

    private func view(_ buffer: MTLBuffer, _ shape: [Int], _ type: MPSDataType)
        -> MPSGraphTensorData
    {
        let extents: [Int] = shape.isEmpty ? [1] : shape
        let numbers = extents.map { extent in NSNumber(value: extent) }
        return MPSGraphTensorData(buffer, shape: numbers, dataType: type)
    }

    private func compute(_ arguments: [Stored]) throws -> [Stored] {
        lock.lock()
        defer { lock.unlock() }
        let shapes = arguments.map { argument in argument.shape }
        guard let index = variants.firstIndex(where: { variant in variant.shapes == shapes }) else {
            let known = variants.map { variant in variant.shapes }
            throw Failure(description: "The inputs' shapes are \(shapes), not one of \(known)")
        }
        let variant = variants[index]
        let executable = executables[index]

        // MPSGraph may reorder the inputs as it loads, and ends the process if they do not match.
        let listed: [MPSGraphTensor] = executable.feedTensors ?? []
        let named: [Input] = listed.compactMap { tensor in
            variant.inputs.first(where: { input in input.placeholder == tensor.operation.name })
        }
        let ports = named.count == variant.inputs.count ? named : variant.inputs
        let slots: [MTLBuffer] = arguments.map { argument in argument.buffer } + state
        let inputs = ports.map { port in view(slots[port.slot], port.shape, port.type) }

        var results: [Stored] = []
        var targets: [MPSGraphTensorData] = []
        for (position, output) in variant.outputs.enumerated() {
            let buffer: MTLBuffer
            if position >= outputCount && position < outputCount + spare.count {
                buffer = spare[position - outputCount]
            } else {
                buffer = try allocate(output.bytes)
            }
            results.append(Stored(shape: output.shape, buffer: buffer))
            targets.append(view(buffer, output.shape, output.type))
        }
        let execution = MPSGraphExecutableExecutionDescriptor()
        execution.waitUntilCompleted = true
        autoreleasepool {
            _ = executable.run(
                with: queue, inputs: inputs, results: targets, executionDescriptor: execution)
        }
        if !variant.faults.isEmpty {
            let status = Int(results[results.count - 1].buffer.contents().load(as: Int32.self))
            if status != 0 { throw Failure(description: variant.faults[status - 1]) }
        }
        (state, spare) = (spare, state)
        return results
    }
}
