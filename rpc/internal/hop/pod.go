package hop

import (
	"regexp"
	"slices"
)

// pod is the part of Kubernetes' Pod that we read. The rest can hold secrets.
type pod struct {
	Metadata struct {
		Name, Namespace string
		Annotations     struct {
			DefaultContainer string `json:"kubectl.kubernetes.io/default-container"`
		}
	}
	Spec struct {
		NodeName                                        string
		Containers, InitContainers, EphemeralContainers []podContainer
	}
	Status struct {
		Phase                                                                string
		ContainerStatuses, InitContainerStatuses, EphemeralContainerStatuses []containerStatus
	}
}

// podContainer is one container in a pod's spec.
type podContainer struct {
	Name, Image string
	Resources   struct {
		Limits map[string]any
		Claims []struct{}
	}
}

// containerStatus is one container in a pod's status.
type containerStatus struct {
	Name, ImageID string
	RestartCount  int
	State         struct{ Waiting *struct{} }
}

// allContainers returns the pod's ordinary, init and ephemeral containers.
func (p *pod) allContainers() []podContainer {
	return slices.Concat(p.Spec.Containers, p.Spec.InitContainers, p.Spec.EphemeralContainers)
}

// hasName returns a function that reports whether a container has the name.
func hasName(name string) func(podContainer) bool {
	return func(c podContainer) bool { return c.Name == name }
}

// statusOf returns the status of a container, or the zero value if the pod has none for it.
func (p *pod) statusOf(container string) containerStatus {
	s := p.Status
	for _, status := range slices.Concat(s.ContainerStatuses, s.InitContainerStatuses, s.EphemeralContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return containerStatus{}
}

// acceleratorResource matches the names of the Kubernetes resources for GPUs and other accelerators.
var acceleratorResource = regexp.MustCompile(`(?i)/.*(gpu|mig-|ascend|npu|mlu|dcu|gaudi)`)

// wantsAccelerator reports whether the container's limits ask for an accelerator.
func (c podContainer) wantsAccelerator() bool {
	for resource, amount := range c.Resources.Limits {
		if acceleratorResource.MatchString(resource) && amount != "0" {
			return true
		}
	}
	return false
}

// workerContainers names the containers that are likely to hold workers: those that ask for an accelerator, else
// those with a resource claim, else kubectl's default. That default comes last because it may be a sidecar.
func (p *pod) workerContainers() []string {
	var withAccelerator, withClaim []string
	for _, container := range p.Spec.Containers {
		if container.wantsAccelerator() {
			withAccelerator = append(withAccelerator, container.Name)
		}
		if len(container.Resources.Claims) > 0 { // A claim does not say what kind of device it is for.
			withClaim = append(withClaim, container.Name)
		}
	}
	annotated := p.Metadata.Annotations.DefaultContainer
	switch {
	case len(withAccelerator) > 0 || len(p.Spec.Containers) == 0:
		return withAccelerator
	case len(withClaim) > 0:
		return withClaim
	case slices.ContainsFunc(p.allContainers(), hasName(annotated)):
		return []string{annotated}
	}
	return []string{p.Spec.Containers[0].Name}
}
