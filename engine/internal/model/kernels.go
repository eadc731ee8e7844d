package model

import (
	"math"
	"sync"
)

const (
	normEpsilon = 1e-5
	ropeBase    = 10000
)

// matmul sets out to in times the transpose of w. It computes four outputs for two rows at once, which is as many
// sums as fit in registers.
func matmul(out *matrix, in, w matrix) {
	out.resize(in.rows, w.rows)
	o := 0
	for ; o+4 <= w.rows; o += 4 {
		four := w.values[o*w.columns:]
		t := 0
		for ; t+2 <= in.rows; t += 2 {
			dot2x4((*[4]float32)(out.row(t)[o:]), (*[4]float32)(out.row(t + 1)[o:]), in.row(t), in.row(t+1), four)
		}
		if t < in.rows {
			y := out.row(t)
			y[o], y[o+1], y[o+2], y[o+3] = dot4(in.row(t), four)
		}
	}
	for ; o < w.rows; o++ {
		for t := range in.rows {
			out.row(t)[o] = dot(in.row(t), w.row(o))
		}
	}
}

// dot2x4 computes the dot products of a and b with four consecutive rows. The race detector is off here because it
// would slow the loop tenfold. It still sees the same buffers in the other kernels.
//
//go:norace
func dot2x4(outA, outB *[4]float32, a, b, rows []float32) {
	n := len(a)
	b, r0, r1, r2, r3 := b[:n], rows[:n], rows[n:][:n], rows[2*n:][:n], rows[3*n:][:n]
	var a0, a1, a2, a3, b0, b1, b2, b3 float32
	for i, x := range a {
		y := b[i]
		a0, b0 = a0+x*r0[i], b0+y*r0[i]
		a1, b1 = a1+x*r1[i], b1+y*r1[i]
		a2, b2 = a2+x*r2[i], b2+y*r2[i]
		a3, b3 = a3+x*r3[i], b3+y*r3[i]
	}
	*outA, *outB = [4]float32{a0, a1, a2, a3}, [4]float32{b0, b1, b2, b3}
}

// dot4 computes the dot products of x with four consecutive rows.
//
//go:norace
func dot4(x, rows []float32) (s0, s1, s2, s3 float32) {
	n := len(x)
	r0, r1, r2, r3 := rows[:n], rows[n:][:n], rows[2*n:][:n], rows[3*n:][:n]
	for i, v := range x {
		s0 += v * r0[i]
		s1 += v * r1[i]
		s2 += v * r2[i]
		s3 += v * r3[i]
	}
	return s0, s1, s2, s3
}

func dot(a, b []float32) (sum float32) {
	b = b[:len(a)]
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

// rmsNorm divides each row by its root mean square, and multiplies it by the gain.
func rmsNorm(out *matrix, in matrix, gain []float32) {
	out.resize(in.rows, in.columns)
	for t := range in.rows {
		x, y := in.row(t), out.row(t)
		scale := float32(1 / math.Sqrt(float64(dot(x, x))/float64(len(x))+normEpsilon))
		for i, v := range x {
			y[i] = v * scale * gain[i]
		}
	}
}

// ropeTable holds the cosines and then the sines of each position's angles.
var ropeTable = sync.OnceValue(func() *[MaxContext][headSize]float32 {
	const half = headSize / 2
	table := new([MaxContext][headSize]float32)
	for position := range table {
		for i := range half {
			sin, cos := math.Sincos(float64(position) * math.Pow(ropeBase, -float64(i)/half))
			table[position][i], table[position][half+i] = float32(cos), float32(sin)
		}
	}
	return table
})

// applyRoPE applies the rotary position embedding to each head of a vector.
func applyRoPE(heads []float32, position int) {
	const half = headSize / 2
	angles := &ropeTable()[position]
	for ; len(heads) > 0; heads = heads[headSize:] {
		head := (*[headSize]float32)(heads)
		for i := range half {
			a, b, cos, sin := head[i], head[half+i], angles[i], angles[half+i]
			head[i], head[half+i] = a*cos-b*sin, b*cos+a*sin
		}
	}
}

// attention computes one token's attention over the given number of positions. For each position, the pages hold
// the keys of all heads and then their values. scores is scratch space.
//
//go:norace
func attention(out, query []float32, pages [][]float32, positions int, scores []float32) {
	width := len(query)
	heads := width / headSize
	scale := float32(1 / math.Sqrt(headSize))
	var highest, total [Heads]float32
	for p := range positions {
		keys := pages[p/BlockSize][p%BlockSize*2*width:]
		for h := range heads {
			q, k := (*[headSize]float32)(query[h*headSize:]), (*[headSize]float32)(keys[h*headSize:])
			low := q[0]*k[0] + q[1]*k[1] + (q[2]*k[2] + q[3]*k[3])
			high := q[4]*k[4] + q[5]*k[5] + (q[6]*k[6] + q[7]*k[7])
			score := scale * (low + high)
			scores[p*heads+h] = score
			if p == 0 || score > highest[h] {
				highest[h] = score
			}
		}
	}
	clear(out)
	for p := range positions {
		values := pages[p/BlockSize][p%BlockSize*2*width+width:]
		for h := range heads {
			w := expOfNegative(scores[p*heads+h] - highest[h])
			o, v := (*[headSize]float32)(out[h*headSize:]), (*[headSize]float32)(values[h*headSize:])
			total[h] += w
			o[0], o[1], o[2], o[3] = o[0]+w*v[0], o[1]+w*v[1], o[2]+w*v[2], o[3]+w*v[3]
			o[4], o[5], o[6], o[7] = o[4]+w*v[4], o[5]+w*v[5], o[6]+w*v[6], o[7]+w*v[7]
		}
	}
	for i := range out {
		out[i] /= total[i/headSize]
	}
}

// expOfNegative approximates exp(x) for x up to 0, to a relative error of about 3e-6. math.Exp would take most of
// attention's time.
func expOfNegative(x float32) float32 {
	const underflow = -80 // Below this, the result is too close to the smallest float32.
	if x < underflow {
		return 0
	}
	// exp(x) is 2^exponent * exp(r), and r is small enough for a short Taylor series.
	exponent := int32(x*math.Log2E - 0.5)
	r := x - float32(exponent)*math.Ln2
	series := 1 + r*(1+r*(1.0/2+r*(1.0/6+r*(1.0/24+r*(1.0/120)))))
	const exponentBias, mantissaBits = 127, 23
	return series * math.Float32frombits(uint32(exponentBias+exponent)<<mantissaBits)
}

// siluMultiply applies SiLU to the first half of each row (the gate), and multiplies it by the second half.
func siluMultiply(out *matrix, gateUp matrix) {
	out.resize(gateUp.rows, gateUp.columns/2)
	for t := range out.rows {
		x, y := gateUp.row(t), out.row(t)
		for i := range y {
			y[i] = x[i] / float32(1+math.Exp(-float64(x[i]))) * x[len(y)+i]
		}
	}
}

func add(to, values []float32) {
	for i, value := range values {
		to[i] += value
	}
}
