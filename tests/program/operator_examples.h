// Each operator, on x = [[1, -2, 3], [4, 5, -6]], with results that were worked out by hand. ONNX's own node
// tests are far more, but need Python: tests/io/interop/test_onnx_nodes.py.
#ifndef VG_TESTS_PROGRAM_OPERATOR_EXAMPLES_H
#define VG_TESTS_PROGRAM_OPERATOR_EXAMPLES_H

typedef struct operator_example {
    const char *nodes, *values; // from x to y, and y's
} operator_example;

// The same numbers as an image [1, 1, 2, 3], as a signal [1, 1, 6], and as integers.
#define EXAMPLE_START                                                                                 \
    "opset 24; in x f32 2,3; image = Reshape x #1,1,2,3; signal = Reshape x #1,1,6; n = Cast x to:7;" \
    "w one f32 1 1; w zero f32 1 0; w pair f32 1,1,2 1,10;"

static const operator_example operator_examples[] = {
    {"a = Add x $1; b = Sub $1 a; c = Mul b x; y = Div c $2", "-0.5 -2 -4.5 -8 -12.5 -18"},
    {"a = Add n %1; b = Sub a %3; c = Mul b n; y = Div c %-3", "0 -2 -1 -2 -5 -16"},
    {"a = Mod n %4; b = Mod n %4 fmod:1; y = Concat a b axis:0", "1 2 3 0 1 2 1 -2 3 0 1 -2"},
    {"a = Cast n to:1; y = Mod a $2.5 fmod:1", "1 -2 0.5 1.5 0 -1"},
    {"a = Abs n; b = Neg a; y = Pow b %3", "-1 -8 -27 -64 -125 -216"},
    {"y = Pow $2 x", "2 0.25 8 16 32 0.015625"},
    {"a = Pow x $2; b = Sqrt a; c = Log b; d = Exp c; y = Reciprocal d", "1 0.5 0.333333 0.25 0.2 0.166667"},
    {"a = Tan x; b = Cos x; c = Sin x; d = Mul a b; y = Div d c", "1 1 1 1 1 1"},
    {"a = Div x $4; b = Floor a; c = Ceil a; d = Round a; y = Sum b c d", "1 -1 2 3 4 -5"},
    {"a = Min x $2 $3; b = Max x $0; y = Mean a b", "1 -1 2.5 3 3.5 -3"},
    {"a = Clip x $-1.5 $3.5; y = Sign a", "1 -1 1 1 1 -1"},
    {"y = Clip n _ %2", "1 -2 2 2 2 -6"},
    {"a = Less x $3; b = GreaterOrEqual x $1; c = And a b; d = Xor a b; e = Not d; y = Equal c e",
     "1 1 1 1 1 1"},
    {"a = Greater x $4; b = LessOrEqual x $-6; c = Or a b; y = Where c x $0", "0 0 0 0 5 -6"},
    {"a = Cast n to:1; b = Div a $0; c = IsInf b detect_negative:0; d = IsNaN b; y = Xor c d", "1 0 1 1 1 0"},
    {"y = Cast n to:2", "1 254 3 4 5 250"},
    {"a = Relu n; b = Less n %0; y = CastLike a b", "1 0 1 1 1 0"},
    {"a = LeakyRelu x alpha~0.5; w slope f32 3 2,3,4; b = Reshape a #6,1,1; c = Slice b #0 #2; y = PRelu c "
     "slope",
     "1 1 1 -2 -3 -4"},
    {"a = Elu x alpha~2; b = Celu x alpha~2; c = Selu x alpha~2 gamma~2; y = Sum a b c",
     "4 -6.452229 12 16 20 -7.885553"},
    {"a = ThresholdedRelu x alpha~3.5; b = Softsign x; y = Add a b",
     "0.5 -0.666667 0.75 4.8 5.833333 -0.857143"},
    {"a = Swish x alpha~0; b = HardSigmoid x; y = Add a b", "1.2 -0.9 2.5 3 3.5 -3"},
    {"a,y = Dropout x $0.5", "1 1 1 1 1 1"},
    {"y = Softmax x axis:0", "0.047426 0.000911 0.999877 0.952574 0.999089 0.000123"},
    {"a = ReduceMax x #0; b = ReduceMin x #0; c = ReduceMean x #0; y = Concat a b c axis:1",
     "4 5 3 1 -2 -6 2.5 1.5 -1.5"},
    {"a = ReduceL1 x; b = ReduceSumSquare x; c = ReduceL2 x; d = ReduceLogSum x; y = Concat a b c d axis:0",
     "21 91 9.539392 1.609438"},
    {"y = ReduceProd x #1 keepdims:0", "-6 -120"},
    {"y = ReduceLogSumExp x #1", "3.132845 5.313274"},
    {"y = ReduceL1 n noop_with_empty_axes:1", "1 2 3 4 5 6"},
    {"a = Sign x; b = ArgMax a axis:1 select_last_index:1; c = ArgMin x axis:1; y = Concat b c axis:0",
     "2 1 1 2"},
    {"a = GlobalAveragePool image; b = GlobalMaxPool image; y = Add a b", "5.833333"},
    {"y = CumSum x %1 exclusive:1 reverse:1", "1 3 0 -1 -6 0"},
    {"a = Transpose x; b = Flatten a axis:0; c = Squeeze b; y = Identity c", "1 4 -2 5 3 -6"},
    {"y = Slice x #-1,9 #-9223372036854775807,0 #1,0 #-2,-1", "-6 4"},
    {"a,b,y = Split signal #1,2,3 axis:-1", "4 5 -6"},
    {"y = Pad x #1,-2,0,0 $9", "9 3 -6"},
    {"a = Slice x #0 #1; y = Pad a #4,0 _ #1 mode'reflect", "1 -2 3 -2 1 -2 3"},
    {"a = Slice n #0 #1; b = Pad a #0,1,0,0 mode'wrap; y = Pad b #0,0,0,1 mode'edge", "3 1 -2 3 3"},
    {"a = Slice x #0,0 #1,2; b = Expand a #2,1; y = Tile b #1,2", "1 -2 1 -2 1 -2 1 -2"},
    {"a = Slice image #0 #2 #3; b = SpaceToDepth a blocksize:2; c = DepthToSpace b blocksize:2 mode'CRD; y = "
     "DepthToSpace b blocksize:2",
     "1 -2 4 5"},
    {"a = Shape x start:1; b = Size x; c = Gather a %0; y = Range c b %2", "3 5"},
    {"a = Shape x; b = ConstantOfShape a; c = Constant value_float~7; y = Add b c", "7 7 7 7 7 7"},
    {"a = EyeLike x k:1; y = Mul a x", "0 -2 0 0 0 -6"},
    {"a = Relu x; b = NonZero a; y = Transpose b", "0 0 0 2 1 0 1 1"},
    {"y,a = TopK x #2", "3 1 5 4"},
    {"a,y = TopK x #1 axis:0 largest:0", "0 0 1"},
    {"w e f32 3 1,2,3; y = Pow x e", "1 4 27 4 25 -216"},
    {"a = Sub x $3.5; b = Relu a; y = ReduceL2 b #1", "0 1.581139"},
    {"y = Trilu x %1", "0 -2 3 0 0 -6"},
    {"w fill f32 2 0,7; a = Slice n #0,0 #1,2; y = OneHot a %3 fill", "0 7 0 0 7 0"},
    {"a = Gather x %-1; y = Gather a #2,0", "-6 4"},
    {"w i i64 1,3 1,0,-1; y = GatherElements x i", "4 -2 -6"},
    {"w i i64 2,1 2,0; y = GatherND x i batch_dims:1", "3 4"},
    {"w i i64 1,2 1,1; a = Slice x #0,0 #1,2; y = ScatterElements x i a axis:1 reduction'add", "1 -3 3 4 5 -6"},
    {"w i i64 2,2 0,1,1,-1; w u f32 2 7,8; y = ScatterND x i u", "1 7 3 4 5 8"},
    {"w i i64 2,1 1,1; w u f32 2,3 2; m = Cast n to:1; a = ScatterND m i u reduction'mul; y = ScatterND a i u "
     "reduction'max",
     "1 -2 3 16 20 2"},
    {"y = Conv signal pair pads=1,0 strides=2", "10 28 54"},
    {"y = Conv signal pair auto_pad'SAME_UPPER", "-19 28 43 54 -55 -6"},
    {"a = Slice signal #0 #2 #2; y = ConvTranspose a pair strides=2 pads=1,0", "10 -2 -20"},
    {"a = Slice signal #0 #2 #2; y = ConvTranspose a pair strides=2 output_shape=5", "1 10 -2 -20 0"},
    {"y = MaxPool signal kernel_shape=2 strides=2 pads=1,0 ceil_mode:1", "1 3 5 -6"},
    {"a,y = MaxPool image kernel_shape=2,2 storage_order:1", "3 3"},
    {"y = AveragePool signal kernel_shape=3 strides=3 pads=1,1", "-0.5 4"},
    {"y = AveragePool signal kernel_shape=2 dilations=2 strides=2 pads=0,1 count_include_pad:1", "2 4 2.5"},
    {"y = Resize x _ _ #1,2 mode'linear coordinate_transformation_mode'align_corners", "1 3"},
    {"w s f32 2 1,1.5; y = Resize x _ s", "1 1 -2 3 4 4 5 -6"},
    {"w s f32 1 0.5; y = Resize signal _ s axes=2 mode'linear antialias:1", "0.125 3 -0.625"},
    {"y = Resize x _ _ #1 axes=0 mode'cubic", "2.5 1.5 -1.5"},
    {"w r f32 4 0,0.5,0,1.5; y = Resize x r _ #1,3 coordinate_transformation_mode'tf_crop_and_resize "
     "extrapolation_value~9",
     "-2 3 9"},
    {"w t f32 1,2,3 -1,0,0,0,1,0; g = AffineGrid t #1,1,2,3; a = GridSample image g; b = GridSample image g "
     "mode'cubic; y = Add a b",
     "6 -4 2 -12 10 8"},
    {"y = InstanceNormalization image one zero epsilon~0",
     "0.04381 -0.744777 0.569535 0.832397 1.09526 -1.796226"},
    {"y = GroupNormalization image one zero num_groups:1 epsilon~0",
     "0.04381 -0.744777 0.569535 0.832397 1.09526 -1.796226"},
    {"w four f32 1 4; y = BatchNormalization image one one one four epsilon~0", "1 -0.5 2 2.5 3 -2.5"},
    {"a,y = BatchNormalization image one zero zero one training_mode:1 momentum~0", "0.833333"},
    {"a,b,y = LayerNormalization x one epsilon~0", "0.486664 0.201347"},
    {"y = RMSNormalization x one axis:0 epsilon~0", "0.256776 -0.513553 0.770329 1.027105 1.283881 -1.540658"},
    {"y = Gemm x x one transB:1 alpha~2 beta~3", "31 -45 -45 157"},
    {"a = Transpose n; y = MatMul n a", "14 -24 -24 77"},
    {"a = Einsum x x equation'ij,kj; y = Einsum a equation'ii->i", "14 77"},
    {"y = Einsum x x x equation'...j,...j,ij->...", "-10 47"},
    {"q = Reshape x #1,2,3; y = Attention q q q q_num_heads:1 kv_num_heads:1 scale~0 is_causal:1",
     "1 -2 3 2.5 1.5 -1.5"},
    {"w m bool 4 0,0,1,0; a,b,c,y = Attention image image image m image image scale~0 qk_matmul_output_mode:3",
     "0 0 1 0 0 0 1 0"},
};

#endif
