# Reads the results of gpu-check's stages, and says of each of the project's targets whether it was met.
# The variables `large` and `small` name the U-Nets, and `matrix` the Q4_K product, as vg-bench takes them.

# step 16 3 2 40x56x40: voxgrad mixed 0.7 ms, 80 MiB; ...
# step 16 3 2 40x56x40: PyTorch bf16 channels_last 3.9 ms, 190 MiB
$1 == "step" {
    unet = $2 " " $3 " " $4 " " substr($5, 1, length($5) - 1)
    if ($6 == "voxgrad") {
        ms[unet, $7] = $8
        mib[unet, $7] = $10
    } else if ($7 !~ /compiled/) {
        rival = $7 == "tf32" ? "tf32" : "mixed"
        if (!((unet, rival) in peer_ms) || $9 + 0 < peer_ms[unet, rival]) {
            peer_ms[unet, rival] = $9 + 0
            peer_mib[unet, rival] = $11
            peer_name[unet, rival] = $7 " " $8
        }
    }
}
$1 == "copy" { bandwidth = $4 }
$1 == "Q4_K" && split(matrix, size, " ") && $2 == size[1] "x" size[2] "," && $4 == size[3] ":" { streamed = $7 }
$1 == "mean" && $2 == "Dice:" { mixed_dice = $4; f32_dice = $6 }

function say(is_met, text) {
    printf "%-10s %s\n", is_met ? "met" : "MISSED", text
}

function judge_step(name, unet, precision, factor,    what, ratio) {
    what = name " step in " precision
    if (!((unet, precision) in ms) || !((unet, precision) in peer_ms)) {
        print "unmeasured " what " against PyTorch"
        return
    }
    ratio = peer_ms[unet, precision] / ms[unet, precision]
    say(ratio >= factor, sprintf("%s: %.2fx as fast as PyTorch %s (%s against %s ms), wanted %sx", what, ratio,
        peer_name[unet, precision], ms[unet, precision], peer_ms[unet, precision], factor))
    say(mib[unet, precision] + 0 < peer_mib[unet, precision] + 0,
        sprintf("%s: %s MiB against %s, wanted less", what, mib[unet, precision], peer_mib[unet, precision]))
}

END {
    judge_step("large", large, "mixed", 2)
    judge_step("small", small, "mixed", 4)
    judge_step("large", large, "tf32", 1.5)
    judge_step("small", small, "tf32", 1.5)
    if (mixed_dice == "")
        print "unmeasured Dice in mixed against f32"
    else # Both have four decimals.
        say((mixed_dice - f32_dice) ^ 2 < 0.00305 ^ 2, sprintf("Dice in mixed: %+.4f from f32, wanted within 0.003", mixed_dice - f32_dice))
    if (streamed == "" || bandwidth + 0 == 0)
        print "unmeasured Q4_K GEMV against a copy's bandwidth"
    else
        say(streamed / bandwidth >= 0.8, sprintf("Q4_K GEMV: %.0f%% of a copy's bandwidth, wanted 80%%", 100 * streamed / bandwidth))
}
