// What exporters expand becomes one op again, and what only looks like it does not.
#include "tests/program/importing.h"

typedef struct pattern {
    const char *nodes;     // from x to y
    const char *op;        // that the tape must show; with ! in front, must not
    const char *literally; // other nodes with the same meaning, which match no pattern
} pattern;

static vg_tensor run_nodes(vg_context *ctx, const char *start, const char *nodes, vg_tensor x) {
    char text[2048];
    snprintf(text, sizeof text, "%s %s; out y", start, nodes);
    return vg_forward(import(ctx, text), x);
}

static void check_patterns(vg_context *ctx, const char *start, vg_shape shape, const pattern *patterns,
                           int count) {
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, shape));
    for (const pattern *p = patterns; p < patterns + count; p++) {
        vg_tensor y = run_nodes(ctx, start, p->nodes, x), expected = run_nodes(ctx, start, p->literally, x);
        expect_ok(ctx);
        bool is_wanted = p->op[0] != '!';
        if ((strstr(tape_text(y), p->op + !is_wanted) != NULL) != is_wanted)
            fail_msg("%s gives\n%s", p->nodes, tape_text(y));
        if (!(relative_error(y, expected) < 1e-5))
            fail_msg("%s is off by %g", p->nodes, relative_error(y, expected));
    }
}

// Sum with one operand changes nothing, but hides it from a pattern.
static void activations_are_found_however_they_are_bracketed(void **state) {
    static const char gelu[] = "y = Gelu x", tanh_gelu[] = "y = Gelu x approximate'tanh";
    static const pattern patterns[] = {
        {"s = Sigmoid x; y = Mul s x", "silu", "s = Sigmoid x; t = Sum s; y = Mul t x"},
        {"n = Neg x; s = Sigmoid n; y = Mul s x", "!silu", "n = Neg x; s = Sigmoid n; t = Sum s; y = Mul t x"},
        {"s = Softplus x; t = Tanh s; y = Mul x t", "mish", "y = Mish x"},
        {"s = HardSigmoid x alpha~0.16666667; y = Mul x s", "hardswish", "y = HardSwish x"},
        {"s = HardSigmoid x; y = Mul x s", "!hardswish", "s = HardSigmoid x; t = Sum s; y = Mul x t"},
        {"a = Div x $1.4142135; b = Erf a; c = Add b $1; d = Mul x c; y = Mul d $0.5", "gelu", gelu},
        {"a = Mul x $0.70710678; b = Erf a; c = Add $1 b; d = Mul $0.5 c; y = Mul x d", "gelu", gelu},
        {"a = Div x $1.4142135; b = Erf a; c = Add b $1; d = Div x $2; y = Mul d c", "gelu", gelu},
        {"a = Div x $1.4142135; b = Erf a; c = Add b $1; y = Mul x c", "!gelu", "g = Gelu x; y = Add g g"},
        {"a = Pow x $3; b = Mul a $0.044715; c = Add x b; d = Mul $0.79788456 c; e = Tanh d; f = Add $1 e;"
         "g = Mul x f; y = Mul $0.5 g",
         "gelu", tanh_gelu},
        {"q = Mul x x; a = Mul x q; b = Mul $0.044715 a; c = Add b x; d = Mul c $0.79788456; e = Tanh d;"
         "f = Add e $1; g = Mul x $0.5; y = Mul g f",
         "gelu", tanh_gelu},
    };
    check_patterns(*state, "in x f32;", VG_SHAPE(2, 9), patterns, COUNT_OF(patterns));
}

#define NORMALIZE "a = Reshape x #0,2,-1; b = InstanceNormalization a ones zeros epsilon~0.01;"

static void group_norm_and_layer_norm_are_found(void **state) {
    static const char start[] =
        "opset 17; in x f32 2,4,1,3,5; w ones f32 2 1; w zeros f32 2 0; w two f32 2 2; w w f32 4,1,1,1;"
        "w c f32 4,1,1,1; w v f32 4; w row f32 5; w shift f32 5;";
    static const pattern patterns[] = {
        {NORMALIZE "s = Shape x; d = Reshape b s; e = Mul d w; y = Add c e", "group_norm",
         NORMALIZE "t = Sum b; d = Reshape t #2,4,1,3,5; e = Mul d w; y = Add c e"},
        {NORMALIZE "d = Reshape b #2,4,1,3,5; u = Unsqueeze v #1,2,3; y = Mul u d", "group_norm",
         NORMALIZE "t = Sum b; d = Reshape t #2,4,1,3,5; u = Unsqueeze v #1,2,3; y = Mul u d"},
        // These reshape to something else, or scale along another axis.
        {NORMALIZE "y = Reshape b #4,2,15", "!group_norm", NORMALIZE "t = Sum b; y = Reshape t #4,2,15"},
        {NORMALIZE "s = Shape x; d = Reshape b s; y = Mul d row", "!group_norm",
         NORMALIZE "t = Sum b; d = Reshape t #2,4,1,3,5; y = Mul d row"},
        {"a = Reshape x #0,2,-1; b = InstanceNormalization a two zeros epsilon~0.01; y = Reshape b #2,4,1,3,5",
         "!group_norm", NORMALIZE "t = Add b b; y = Reshape t #2,4,1,3,5"},
        {"m = ReduceMean x axes=-1; d = Sub x m; p = Pow d $2; q = ReduceMean p axes=-1; e = Add q $0.01; r = "
         "Sqrt e;"
         "n = Div d r; g = Mul n row; y = Add g shift",
         "layer_norm", "y = LayerNormalization x row shift epsilon~0.01"},
    };
    check_patterns(*state, start, VG_SHAPE(2, 4, 1, 3, 5), patterns, COUNT_OF(patterns));
}

#define SCORES "k = Neg x; t = Transpose k perm=0,1,3,2; s = MatMul x t;"
#define LITERALLY(bias) SCORES "a = Mul s $0.25; b = Sum a " bias "; p = Softmax b; y = MatMul p x"

static void linear_layers_and_attention_are_found(void **state) {
    static const char start[] = "in x f32; w w f32 4,3; w t.weight f32 3,4; w c f32 3; w table f32 3,1,2,5,5;";
    static const pattern patterns[] = {
        {"a = MatMul x w; y = Add c a", "linear", "u = Sum w; a = MatMul x u; y = Add c a"},
        {"u = Transpose t.weight; y = MatMul x u", "linear",
         "u = Transpose t.weight; v = Sum u; y = MatMul x v"},
        {"f = Flatten x axis:3; y = Gemm f w c", "linear", "f = Flatten x axis:3; u = Sum w; y = Gemm f u c"},
        {"a = MatMul x w; b = MatMul x w; y = Add a b", "linear", "u = Sum w; a = MatMul x u; y = Add a a"},
        {"a = MatMul x w; b = ReduceSum w; y = Add a b", "!linear",
         "u = Sum w; a = MatMul x u; b = ReduceSum u; y = Add a b"},
        {SCORES "a = Div s $4; p = Softmax a; y = MatMul p x", "attention", LITERALLY("")},
        {SCORES "a = Mul s $0.25; b = Add table a; p = Softmax b; q = Cast p to:1; y = MatMul q x", "attention",
         LITERALLY("table")},
        {"k = Neg x; s = Einsum x k equation'blxd,blyd->blxy; a = Mul s $0.25; p = Softmax a axis:3;"
         "y = Einsum p x equation'bhxy,bhyd->bhxd",
         "attention", LITERALLY("")},
        {"t = Transpose x perm=0,1,3,2; k = Mul t $-0.5; q = Mul x $0.5; s = MatMul q k; p = Softmax s; n = "
         "IsNaN p;"
         "g = Where n $0 p; y = MatMul g x",
         "attention", LITERALLY("")},
        {SCORES "p = Softmax s axis:2; y = MatMul p x", "!attention",
         SCORES "p = Softmax s axis:2; q = Sum p; y = MatMul q x"},
    };
    check_patterns(*state, start, VG_SHAPE(1, 2, 5, 4), patterns, COUNT_OF(patterns));
}

static void older_opsets_keep_their_meaning(void **state) {
    static const pattern patterns[] = {
        {"opset 11; y = Softmax x", "softmax", "f = Flatten x; s = Softmax f; y = Reshape s #2,3,4"},
        {"opset 11; a = Transpose x perm=0,2,1; b = LogSoftmax a axis:2; y = Transpose b perm=0,2,1",
         "!reshape", "y = LogSoftmax x axis:1"},
        {"opset 11; a = Unsqueeze x axes=0,2; b = Squeeze a axes=0; y = ReduceSum b axes=2 keepdims:0", "sum",
         "y = ReduceSum x #1"},
        {"opset 12; a,y = Split x axis:2 split=1,3", "slice", "y = Slice x #1 #9 #2"},
        {"opset 17; a,y = Split x axis:2", "slice", "y = Slice x #2 #9 #2"},
        {"opset 11; a = Dropout x ratio~0.9; y = Relu a", "!dropout", "y = Relu x"},
        {"opset 11; w none f32 0; y = Resize x none none #2,3,8 mode'linear", "interpolate",
         "y = Resize x _ _ #2,3,8 mode'linear"},
    };
    check_patterns(*state, "in x f32;", VG_SHAPE(2, 3, 4), patterns, COUNT_OF(patterns));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(activations_are_found_however_they_are_bracketed),
        CONTEXT_TEST(group_norm_and_layer_norm_are_found),
        CONTEXT_TEST(linear_layers_and_attention_are_found),
        CONTEXT_TEST(older_opsets_keep_their_meaning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
