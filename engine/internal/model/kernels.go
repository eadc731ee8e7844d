package model

import "math"

const (
	normEpsilon = 1e-5
	ropeBase    = 10000
)

// multiply sets out to in times the transpose of w. It takes four outputs at
// once, so that each input is loaded a quarter as often.
func multiply(out *matrix, in, w matrix) {
	out.resize(in.rows, w.rows)
	for t := range in.rows {
		x, y := in.row(t), out.row(t)
		o := 0
		for ; o+4 <= w.rows; o += 4 {
			y[o], y[o+1], y[o+2], y[o+3] = dot4(x, w.values[o*w.columns:])
		}
		for ; o < w.rows; o++ {
			y[o] = dot(x, w.row(o))
		}
	}
}

// dot4 multiplies x with four consecutive rows.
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

// rotate applies the rotary position embedding to each head of a vector.
func rotate(heads []float32, position int) {
	const half = headSize / 2
	for i := range half {
		sin, cos := math.Sincos(float64(position) * math.Pow(ropeBase, -float64(i)/half))
		for at := i; at < len(heads); at += headSize {
			a, b := heads[at], heads[at+half]
			heads[at], heads[at+half] = a*float32(cos)-b*float32(sin), b*float32(cos)+a*float32(sin)
		}
	}
}

// attend computes one token's attention. The cache holds, for each position up
// to the token's own, the keys of all heads and then their values.
func attend(out, query, cache, scores []float32) {
	width := len(query)
	scores = scores[:len(cache)/(2*width)]
	scale := float32(1 / math.Sqrt(headSize))
	clear(out)
	for head := 0; head < width; head += headSize {
		highest := float32(math.Inf(-1))
		for p := range scores {
			if scores[p] = scale * dot(query[head:head+headSize], cache[2*width*p+head:]); scores[p] > highest {
				highest = scores[p]
			}
		}
		var total float32
		mix := (*[headSize]float32)(out[head:])
		for p, score := range scores {
			weight := float32(math.Exp(float64(score - highest)))
			total += weight
			for i, value := range (*[headSize]float32)(cache[2*width*p+width+head:]) {
				mix[i] += weight * value
			}
		}
		for i := range mix {
			mix[i] /= total
		}
	}
}

// siluMultiply combines the gate half and the up half of each row.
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
